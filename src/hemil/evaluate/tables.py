"""Writes `metrics.tsv`, `site_metrics.tsv` and `comparisons.tsv`."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from hemil.cohort.study import Study
from hemil.config import Config, EvaluationSettings
from hemil.evaluate.cases import Cases
from hemil.evaluate.comparisons import AucDifference, AucInfluence, holm
from hemil.evaluate.groups import Group, Predictions
from hemil.evaluate.metrics import Metrics, metric_names
from hemil.progress import Progress
from hemil.store import Results, write_table

logger = logging.getLogger(__name__)

Line = dict[str, object]
MEASURES = ("split", "level", "metric", "value", "low", "high", "n", "fold_mean", "fold_sd", "note")
PAIR = ("encoder_a", "aggregator_a", "encoder_b", "aggregator_b")
COMPARISON_COLUMNS = ("cohort", "split", "level", *PAIR, *AucDifference._fields, "p_adjusted", "n")


def evaluate_study(study: Study, config: Config, results: Results) -> None:
    """Score the study's tables of predictions."""
    predictions, settings = Predictions(study, results), config.evaluation
    cohorts, sites = list(predictions.groups("cohort")), list(predictions.groups("site"))
    tables = {
        column: list(_table_lines(column, groups, predictions, settings))
        for column, groups in (("cohort", cohorts), ("site", sites))
    }
    tables["cohort"] += _outline_lines(study, predictions, settings, results)
    comparisons = list(_comparison_lines(cohorts, predictions.positive))

    for column, name in (("cohort", "metrics.tsv"), ("site", "site_metrics.tsv")):
        columns = ("encoder", "aggregator", column, *MEASURES, "positive")
        lines = (line | {"positive": study.positive} for line in tables[column])
        write_table(results.root / name, columns, lines)
    write_table(results.root / "comparisons.tsv", COMPARISON_COLUMNS, comparisons)
    notes = {(row["cohort"], row["split"], row["level"], row["note"]) for row in tables["cohort"]}
    for cohort, split, level, note in sorted(notes):
        if note:
            logger.info(f"Metrics of {cohort}, {split}, by {level}: {note}.")


def _table_lines(
    column: str, groups: list[Group], predictions: Predictions, settings: EvaluationSettings
) -> Iterator[Line]:
    progress = Progress(f"Metrics by {column}", len(groups), "groups")
    n_slides, lines = 0, []
    for group in groups:
        # Patients follow their slides; with one slide each, their metrics are the same.
        if group.level == "slide" or len(group.cases) < n_slides:
            n_slides, lines = len(group.cases), list(_metric_lines(group, predictions, settings))
        place = {column: group.name, "split": group.split, "level": group.level}
        yield from (group.model._asdict() | place | line for line in lines)
        progress.advance()


def _metric_lines(
    group: Group, predictions: Predictions, settings: EvaluationSettings
) -> Iterator[Line]:
    classes, positive = predictions.classes, predictions.positive
    estimates = {}
    if len(group.cases):
        metrics = Metrics(group.cases, classes, positive)
        estimates = metrics.estimates(n_resamples=settings.bootstrap, seed=settings.seed)
    folds = [Metrics(fold, classes, positive).values() for fold in group.folds if len(fold)]
    absent = [f"no '{name}' cases" for i, name in enumerate(classes) if i not in group.cases.labels]
    note = "; ".join(filter(None, [group.note, *absent]))
    for metric in metric_names(classes):
        line: Line = {"metric": metric, "n": len(group.cases), "note": note}
        if metric in estimates:
            line |= estimates[metric]._asdict()
        # A mean over only the folds that happen to hold both classes would pass for that of all.
        if folds and all(metric in fold for fold in folds):
            values = np.array([fold[metric] for fold in folds])
            line["fold_mean"] = values.mean()
            line["fold_sd"] = values.std(ddof=1) if len(values) > 1 else None
        yield line


def _outline_lines(
    study: Study, predictions: Predictions, settings: EvaluationSettings, results: Results
) -> Iterator[Line]:
    tested = predictions.tested()
    slides = [s for s in study.slides if any(s.slide_id in ids for ids in tested.values())]
    for cohort in sorted({slide.cohort for slide in slides if slide.annotation}):
        from hemil.evaluate.localisation import localisation_rows  # Loads the slide readers.

        members = [slide for slide in slides if slide.cohort == cohort]
        for line in localisation_rows(study, members, tested, settings, results):
            yield {"cohort": cohort, "split": "test", **line}


def _comparison_lines(groups: list[Group], positive: int | None) -> Iterator[Line]:
    families = defaultdict(list)
    for group in groups:
        families[group.name, group.split, group.level].append(group)
    for (cohort, split, level), family in families.items():
        shared = list(set.intersection(*(set(group.cases.ids.tolist()) for group in family)))
        cases = {g.model: g.cases.take(np.isin(g.cases.ids, shared)) for g in family}
        if len(np.unique(cases[family[0].model].labels)) < 2:
            continue
        influences = {model: _influence(cases[model], positive) for model in cases}
        pairs = {(*a, *b): influences[a].minus(influences[b]) for a, b in combinations(cases, 2)}
        adjusted = holm([difference.p for difference in pairs.values()])
        for (names, difference), p_adjusted in zip(pairs.items(), adjusted, strict=True):
            line: Line = {"cohort": cohort, "split": split, "level": level, "n": len(shared)}
            line |= dict(zip(PAIR, names, strict=True)) | difference._asdict()
            yield line | {"p_adjusted": p_adjusted}


def _influence(cases: Cases, positive: int | None) -> AucInfluence:
    columns = np.unique(cases.labels) if positive is None else np.array([positive])
    truths = cases.labels[:, None] == columns
    return AucInfluence(truths, cases.probabilities[:, columns], cases.patient_ids)
