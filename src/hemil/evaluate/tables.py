"""Writes the tables of metrics and of comparisons."""

import logging
from collections.abc import Iterator

import numpy as np

from hemil.cohort.study import Study
from hemil.config import Config, EvaluationSettings
from hemil.evaluate.comparisons import PAIR, comparison_lines
from hemil.evaluate.groups import Group, Groups, Line
from hemil.evaluate.subgroups import GAP_COLUMNS, gap_lines, subgroup_names
from hemil.outcomes import Task
from hemil.progress import Progress
from hemil.store import Results, write_table

logger = logging.getLogger(__name__)

MEASURES = ("split", "level", "metric", "value", "low", "high", "n", "fold_mean", "fold_sd", "note")


def evaluate_study(study: Study, config: Config, results: Results) -> None:
    """Score the study's tables of predictions."""
    task, settings, groups = study.task, config.evaluation, Groups(study, results)
    cohorts = groups.by_cohort()
    subgroups = [
        group
        for column in config.subgroups
        for group in groups.by_subgroup(column, subgroup_names(study.slides, column))
    ]
    overall = [
        *_table_lines(cohorts, task, settings),
        *_outline_lines(study, groups, settings, results),
    ]
    for name, place, lines in (
        ("metrics.tsv", ["cohort"], overall),
        ("site_metrics.tsv", ["site"], _table_lines(groups.by_site(), task, settings)),
        (
            "subgroup_metrics.tsv",
            ["cohort", "column", "group"],
            _table_lines(subgroups, task, settings),
        ),
    ):
        columns = ("encoder", "aggregator", *place, *MEASURES, "positive", "p")
        positive = {"positive": study.positive}
        write_table(results.root / name, columns, (line | positive for line in lines))
    values: tuple[str, ...] = (f"{task.metric}_a", f"{task.metric}_b", "difference", "low", "high")
    values += ("p", "p_adjusted", "n", "metric", "value_a", "value_b")
    columns = ("cohort", "split", "level", *PAIR, *values)
    write_table(results.root / "comparisons.tsv", columns, comparison_lines(cohorts, task))
    write_table(results.root / "subgroup_comparisons.tsv", GAP_COLUMNS, gap_lines(subgroups, task))
    notes = {(line["cohort"], line["split"], line["level"], line["note"]) for line in overall}
    for cohort, split, level, note in sorted(notes):
        if note:
            logger.info(f"Metrics of {cohort}, {split}, by {level}: {note}.")


def _table_lines(groups: list[Group], task: Task, settings: EvaluationSettings) -> Iterator[Line]:
    progress = Progress("Metrics", len(groups), "groups")
    n_slides, lines = 0, []
    for group in groups:
        # Patients follow their slides; with one slide each, their metrics are the same.
        if group.level == "slide" or len(group.cases) < n_slides:
            n_slides, lines = len(group.cases), list(_metric_lines(group, task, settings))
        yield from (group.line() | line for line in lines)
        progress.advance()


def _metric_lines(group: Group, task: Task, settings: EvaluationSettings) -> Iterator[Line]:
    estimates, influence, out_of_fold = {}, None, group.split != "test"
    if len(group.cases):
        metrics = task.metrics(group.cases)
        influence = metrics.influence()
        estimates = metrics.estimates(n_resamples=settings.bootstrap, seed=settings.seed)
    folds = [task.metrics(fold).values() for fold in group.folds if len(fold)]
    note = "; ".join(filter(None, [group.note, *task.lacking(group.cases.y)]))
    for metric in dict.fromkeys([*task.metric_names, *sorted(estimates)]):
        line: Line = {"metric": metric, "n": len(group.cases), "note": note}
        if found := estimates.get(metric):
            if influence and out_of_fold:
                found = metrics.widened(metric, found, influence.widening(task.chance))
            line |= found._asdict()
            if influence and metric == task.metric:
                line["p"] = influence.p_above(task.chance, out_of_fold=out_of_fold)
        # A mean over only the folds in which it happens to be defined would pass for that of all.
        if folds and all(metric in fold for fold in folds):
            values = np.array([fold[metric] for fold in folds])
            line["fold_mean"] = values.mean()
            line["fold_sd"] = values.std(ddof=1) if len(values) > 1 else None
        yield line


def _outline_lines(
    study: Study, groups: Groups, settings: EvaluationSettings, results: Results
) -> Iterator[Line]:
    tested = groups.tested() if study.task.has_lesions else {}
    slides = [s for s in study.slides if any(s.slide_id in ids for ids in tested.values())]
    for cohort in sorted({slide.cohort for slide in slides if slide.annotation}):
        from hemil.evaluate.localisation import localisation_rows  # Loads the slide readers.

        members = [slide for slide in slides if slide.cohort == cohort]
        for line in localisation_rows(study, members, tested, settings, results):
            yield {"cohort": cohort, "split": "test", **line}
