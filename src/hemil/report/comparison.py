"""Models against each other, and the image against the clinical data."""

import math
from typing import NamedTuple

from hemil.evaluate.predictions import CLINICAL, Model
from hemil.outcomes.bootstrap import ALPHA
from hemil.outcomes.figures import Plot
from hemil.report.estimate import Estimate
from hemil.report.evaluation import Evaluation, Scope
from hemil.report.figures.forest import forest
from hemil.report.layout import Table
from hemil.wording import listed


class Comparison(NamedTuple):
    conclusion: str
    table: Table
    plot: Plot


def differences(evaluation: Evaluation, p: str) -> dict[tuple[Scope, Model, Model], Estimate]:
    """Return each model's score less each other's, with the p-value of the column `p`."""
    found = {}
    for row in evaluation.table("comparisons.tsv"):
        if row["level"] == evaluation.level and row["difference"]:
            scope = Scope(row["cohort"], row["split"])
            a, b = Model.of(row, "_a"), Model.of(row, "_b")
            found[scope, a, b] = Estimate.of(row, "difference", "low", "high", p)
            found[scope, b, a] = -found[scope, a, b]
    return found


def _plot(evaluation: Evaluation, name: str, models: dict[str, Model]) -> Plot:
    series = {
        evaluation.name(scope): [evaluation.score(scope, model) for model in models.values()]
        for scope in evaluation.compared
    }
    return forest(name, list(models), series, evaluation.metric_name, evaluation.task.chance)


def compare_models(evaluation: Evaluation) -> Comparison | None:
    """Rank on all out-of-fold cases. An order by test score would invite choosing on it."""
    if len(evaluation.models) < 2 or not (scope := evaluation.for_choosing):
        return None
    scores = {model: evaluation.score(scope, model) for model in evaluation.models}
    ranked = sorted(scores, key=lambda m: -found.value if (found := scores[m]) else math.inf)
    best, *others = ranked
    pairs = differences(evaluation, "p_adjusted")
    gaps = {model: pairs.get((scope, model, best)) for model in ranked}
    beaten = [str(m) for m in others if (gap := gaps[m]) and gap.p < ALPHA]
    close = [str(m) for m in others if str(m) not in beaten]

    held_out = f", with {evaluation.study.held_out}s held out" * (scope.split == "val-sites")
    text = f"{best} is best out of fold{held_out}."
    if beaten:
        text += f" Its lead over {listed(beaten, 4) if close else 'every other'} is beyond chance."
    if close:
        text += f" Its lead over {listed(close, 4)} may be chance."
    rows = [
        [str(model), *(evaluation.score(each, model) for each in evaluation.compared)]
        + ([gap, gap.p_value] if (gap := gaps[model]) else ["", ""])
        for model in ranked
    ]
    names = map(evaluation.name, evaluation.compared)
    table = Table(["Model", *names, "Difference from the best", "Corrected p"], rows, marked=0)
    return Comparison(text, table, _plot(evaluation, "models", {str(m): m for m in ranked}))


def compare_with_clinical(evaluation: Evaluation) -> Comparison | None:
    """Set the lead model beside the covariates. The pair is fixed beforehand: p is uncorrected."""
    image, both = evaluation.lead, evaluation.lead.with_clinical
    if not (scopes := [scope for scope in evaluation.scopes if evaluation.score(scope, both)]):
        return None
    models = {"Clinical alone": CLINICAL, "Image alone": image, "Both": both}
    pairs, adjusted = differences(evaluation, "p"), evaluation.figures.adjusted_metrics
    rows, sentences = [], []
    for scope in scopes:
        name, gain = evaluation.name(scope), pairs.get((scope, both, CLINICAL))
        scores = (evaluation.score(scope, model) for model in models.values())
        effects = map(evaluation.metrics(scope).get, adjusted)
        rows.append([name, *scores, gain, gain and gain.p_value, *effects])
        if gain and scope == evaluation.largest(scope.split):
            adds = gain.p < ALPHA and gain.value > 0 and not evaluation.may_be_chance(scope, both)
            answer = "yes" if adds else "not shown"
            sentences.append(f"{name}: {answer}, with a difference of {gain}.")
    effect_names = (evaluation.figures.metric_names[metric] for metric in adjusted)
    table = Table(["", *models, "Both minus clinical", "p", *effect_names], rows)
    return Comparison(" ".join(sentences), table, _plot(evaluation, "clinical", models))
