"""Whether two models differ on the same cases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hemil.errors import HemilError
from hemil.evaluate.groups import Group, Line
from hemil.outcomes import Task
from hemil.outcomes.metrics import Influence
from hemil.outcomes.ranking import auc_influence

PAIR = ("encoder_a", "aggregator_a", "encoder_b", "aggregator_b")


class AucDifference(NamedTuple):
    """`auc_a - auc_b`, its 95% interval and its two-sided p-value.

    The last three are NaN if a class has only one patient.
    """

    auc_a: float
    auc_b: float
    difference: float
    low: float
    high: float
    p: float


def paired_auc(
    truth: ArrayLike, scores_a: ArrayLike, scores_b: ArrayLike, patients: ArrayLike | None = None
) -> AucDifference:
    """Compare two models' scores for the positive class on the same slides.

    `truth` is 1 or True for positive slides. `patients` names each slide's patient; by default
    each slide is its own.
    """
    truth, a, b = np.asarray(truth), np.asarray(scores_a, float), np.asarray(scores_b, float)
    patients = np.arange(truth.size) if patients is None else np.asarray(patients)
    if truth.ndim != 1 or not truth.shape == a.shape == b.shape == patients.shape:
        raise HemilError("Give `paired_auc` flat arrays of one length, with an item per slide.")
    if set(truth.tolist()) != {0, 1}:
        raise HemilError("`truth` must hold both 0 and 1 (or False and True), and nothing else.")
    if not np.isfinite([a, b]).all():
        raise HemilError("Some scores are NaN or infinite. Leave those slides out for both models.")
    first, second = (auc_influence(truth[:, None] == 1, s[:, None], patients) for s in (a, b))
    return AucDifference(*first.minus(second))


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for their number (Holm 1979). NaN stays NaN and is not counted."""
    values = np.array(p_values, float)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    scaled = values[order] * np.arange(len(order), 0, -1)
    values[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return values.tolist()


def comparison_lines(groups: list[Group], task: Task) -> Iterator[Line]:
    """Compare each pair of models on the cases that all models share."""
    families = defaultdict(list)
    for group in groups:
        families[group.place["cohort"], group.split, group.level].append(group)
    for (cohort, split, level), family in families.items():
        shared = list(set.intersection(*(set(group.cases.ids.tolist()) for group in family)))
        cases = {g.model: g.cases.take(np.isin(g.cases.ids, shared)) for g in family if shared}
        found = {m: own for m in cases if (own := task.metrics(cases[m]).influence())}
        out_of_fold = partial(Influence.minus_out_of_fold, chance=task.chance)
        minus = Influence.minus if split == "test" else out_of_fold
        pairs = {(*a, *b): minus(found[a], found[b]) for a, b in combinations(found, 2)}
        adjusted = holm([difference.p for difference in pairs.values()])
        for (names, difference), p_adjusted in zip(pairs.items(), adjusted, strict=True):
            line: Line = {"cohort": cohort, "split": split, "level": level, "n": len(shared)}
            line |= dict(zip(PAIR, names, strict=True)) | difference._asdict()
            line |= {f"{task.metric}_a": difference.value_a, f"{task.metric}_b": difference.value_b}
            yield line | {"metric": task.metric, "p_adjusted": p_adjusted}
