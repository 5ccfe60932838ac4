"""The groups of patients that a column makes, and whether a model serves them unequally."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from hemil.cohort.cases import cases_of
from hemil.cohort.study import SlideRow
from hemil.evaluate.comparisons import holm
from hemil.evaluate.covariates import category
from hemil.evaluate.groups import Group, Line
from hemil.outcomes import Task
from hemil.outcomes.metrics import Influence

# A column of more distinct numbers than this is cut at its median.
MAX_NUMBERED_GROUPS = 6
# A group with fewer has too unsure a variance to take part in the test.
MIN_DEGREES_OF_FREEDOM = 4
GAP_COLUMNS = (
    *("encoder", "aggregator", "cohort", "split", "level", "column", "metric"),
    *("best_group", "worst_group", "gap", "p", "p_adjusted", "n"),
)


def subgroup_names(slides: list[SlideRow], column: str) -> dict[str, str]:
    """Return the group of each slide that has a value in `column`."""
    known = [slide for slide in slides if column in slide.covariates]
    values = {slide.slide_id: slide.covariates[column] for slide in known}
    numbers = {name: value for name, value in values.items() if not isinstance(value, str)}
    if len(numbers) < len(values) or len(set(numbers.values())) <= MAX_NUMBERED_GROUPS:
        return {name: category(value) for name, value in values.items()}
    cases = cases_of([slide for slide in known if slide.is_training] or known)
    cut = float(np.quantile([numbers[c.slides[0].slide_id] for c in cases], 0.5, method="lower"))
    return {name: f"{'above' if v > cut else 'up to'} {cut:.8g}" for name, v in numbers.items()}


def heterogeneity(groups: Sequence[Influence]) -> float:
    """Return the p-value of Cochran's Q, that a metric is the same in independent groups.

    A small group that scores well by luck also shows little variance. So none counts as less
    variable than the groups together are, for its size.
    """
    from scipy.special import chdtrc

    sizes = np.array([group.degrees_of_freedom + 1 for group in groups])
    own, values = np.transpose([(group.error**2, group.value) for group in groups])
    weights = 1 / np.maximum(own, np.average(own * sizes, weights=sizes) / sizes)
    return float(
        chdtrc(len(groups) - 1, weights @ (values - np.average(values, weights=weights)) ** 2)
    )


def gap_lines(groups: list[Group], task: Task) -> Iterator[Line]:
    """Test each column's groups; p is corrected over the columns of a model, cohort and split."""
    families: dict[tuple, dict[str, list[Group]]] = defaultdict(lambda: defaultdict(list))
    for group in groups:
        key = group.model, group.place["cohort"], group.split, group.level
        families[key][group.place["column"]].append(group)
    for columns in families.values():
        lines, p_values = [], []
        for members in columns.values():
            found = {
                group.place["group"]: own
                for group in members
                if len(group.cases) and (own := task.metrics(group.cases).influence())
                if own.degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM
            }
            if len(found) > 1:
                worst, *_, best = sorted(found, key=lambda name: found[name].value)
                n = sum(len(group.cases) for group in members if group.place["group"] in found)
                gap = {"best_group": best, "worst_group": worst, "metric": task.metric, "n": n}
                lines.append(
                    members[0].line() | gap | {"gap": found[best].value - found[worst].value}
                )
                p_values.append(heterogeneity(list(found.values())))
        for line, p, p_adjusted in zip(lines, p_values, holm(p_values), strict=True):
            yield line | {"p": p, "p_adjusted": p_adjusted}
