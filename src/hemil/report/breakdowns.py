"""The lead model's results by cohort, site and subgroup, and who is in each."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from hemil.evaluate.predictions import Model
from hemil.outcomes.figures import Plot
from hemil.report.estimate import Estimate
from hemil.report.evaluation import Evaluation, Scope, n_patients
from hemil.report.figures.forest import forest
from hemil.report.layout import Bar, Table
from hemil.store import Row

SPLIT_NAMES = {"train": "Training", "val": "Validation", "test": "Test", "unlabelled": "Unlabelled"}


def _composition(evaluation: Evaluation, slides: pd.DataFrame) -> str:
    labelled = evaluation.labelled(slides)
    if evaluation.level == "patient":
        labelled = labelled.drop_duplicates("patient_id")
    return evaluation.figures.composition(labelled) if len(labelled) else ""


def census(evaluation: Evaluation) -> Table:
    headings = ["Cohort", "Split", "Patients", "Slides", f"Outcomes, by {evaluation.level}"]
    headings += ["Excluded slides"] * bool(evaluation.quality.excluded)
    rows = []
    for cohort, members in evaluation.slides.groupby("cohort"):
        for split, name in SPLIT_NAMES.items():
            slides = members[members["split"] == split]
            used = slides[~slides["is_excluded"]]
            counts = n_patients(used), len(used), _composition(evaluation, used)
            if len(slides):
                rows.append([cohort, name, *counts, len(slides) - len(used)][: len(headings)])
    return Table(headings, rows)


def by_scope(evaluation: Evaluation, metrics: list[str]) -> Table:
    """Return these metrics for each cohort and split."""
    rows = [
        [evaluation.name(scope), *map(evaluation.metrics(scope).get, metrics)]
        for scope in evaluation.scopes
    ]
    return Table(["", *(evaluation.figures.metric_names[name] for name in metrics)], rows)


def overview(evaluation: Evaluation) -> Table:
    beside, rows = by_scope(evaluation, evaluation.figures.side_metrics), []
    for scope, (name, *others) in zip(evaluation.scopes, beside.rows, strict=True):
        slides, score = evaluation.scored(scope), evaluation.score(scope)
        if note := evaluation.notes.get((scope, evaluation.level)):
            name = f"{name} ({note})"
        bar = Bar(score, evaluation.task.chance) if score else ""
        rows.append([name, len(slides), n_patients(slides), score, bar, *others])
    metric = f"{evaluation.metric_name}, 95% interval"
    marked = evaluation.scopes.index(evaluation.headline) if evaluation.headline else None
    return Table(["", "Slides", "Patients", metric, "", *beside.headings[1:]], rows, marked)


def all_metrics(evaluation: Evaluation, scope: Scope) -> Table:
    """Return each metric by slide and, where patients have several slides, by patient."""
    slides = evaluation.scored(scope)
    levels = ["slide", "patient"] if n_patients(slides) < len(slides) else ["slide"]
    found = [evaluation.metrics(scope, level) for level in levels]
    rows = [
        [name, *(each.get(key) for each in found)]
        for key, name in evaluation.figures.metric_names.items()
        if key in found[0]
    ]
    notes = (evaluation.notes.get((scope, level)) for level in levels)
    headings = (f"By {a}" + f" ({b})" * bool(b) for a, b in zip(levels, notes, strict=True))
    return Table(["", *headings], rows)


class Group(NamedTuple):
    """The lead model's results on one site or subgroup, in one scope."""

    n: int
    metrics: dict[str, Estimate]


def _groups(
    evaluation: Evaluation, table: str, name: str, scope_of: Callable[[Row], Scope]
) -> dict[str, dict[Scope, Group]]:
    """Index a table by group, whose `name` is a format of the table's columns."""
    found: dict[str, dict[Scope, Group]] = defaultdict(dict)
    for row in evaluation.table(table):
        if (Model.of(row), row["level"]) == (evaluation.lead, evaluation.level):
            group = found[name.format_map(row)].setdefault(scope_of(row), Group(int(row["n"]), {}))
            if row["value"]:
                group.metrics[row["metric"]] = evaluation.estimate(row)
    return found


def _side_by_side(
    evaluation: Evaluation,
    first: Table,
    groups: dict[str, dict[Scope, Group]],
    scopes: dict[Scope, str],
    metrics: list[str],
) -> Table:
    """Add to a table, whose rows are groups, each scope's count and metrics."""
    rows = []
    for row in first.rows:
        own = (groups[str(row[0])].get(scope, Group(0, {})) for scope in scopes)
        rows.append([*row, *(c for n, found in own for c in (n, *map(found.get, metrics)))])
    columns = [f"{evaluation.level}s", *(evaluation.figures.metric_names[m] for m in metrics)]
    headings = (f"{name}: {column}" for name in scopes.values() for column in columns)
    return Table([*first.headings, *headings], rows)


def sites(evaluation: Evaluation) -> Table:
    """Return each site's outcomes and results, the largest site first."""
    members = sorted(evaluation.labelled(evaluation.used).groupby("site"), key=lambda g: -len(g[1]))
    rows = [[site, _composition(evaluation, slides)] for site, slides in members]
    first = Table([evaluation.study.breakdown.title(), "Outcomes"], rows)
    groups = _groups(evaluation, "site_metrics.tsv", "{site}", lambda row: Scope("", row["split"]))
    scopes = {
        Scope("", each.split): evaluation.split_name(each.split) for each in evaluation.scopes
    }
    metrics = [evaluation.task.metric, *evaluation.figures.site_metrics]
    return _side_by_side(evaluation, first, groups, scopes, metrics)


def subgroups(evaluation: Evaluation) -> tuple[Table, list[Plot]]:
    """Return each subgroup's headline metric, out of fold and on test, as a table and a plot."""
    groups = _groups(
        evaluation,
        "subgroup_metrics.tsv",
        "{column}: {group}",
        lambda row: Scope(row["cohort"], row["split"]),
    )
    scopes = {s: evaluation.name(s) for s in evaluation.compared if s.split != "val-sites"}
    metric = evaluation.task.metric
    first = Table(["Group"], [[name] for name in groups])
    series = {
        name: [own[scope].metrics.get(metric) if scope in own else None for own in groups.values()]
        for scope, name in scopes.items()
    }
    plot = forest("subgroups", list(groups), series, evaluation.metric_name, evaluation.task.chance)
    return _side_by_side(evaluation, first, groups, scopes, [metric]), [plot] * bool(groups)
