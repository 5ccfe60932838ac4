"""Jobs that gather all slides and models into tables of predictions."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hemil.jobs.plan import Job, Plan, product
from hemil.mil.calibration import call, describe_call
from hemil.store import read_json, read_prediction, remove, write_table, write_text

COLUMNS = (
    *("encoder", "aggregator", "cohort", "slide_id", "patient_id"),
    *("split", "label", "predicted"),
)
LAST_COLUMNS = {
    "predictions": ("flags", "call"),
    "fold_predictions": ("fold",),
    "site_predictions": ("fold",),
}
SUMMARIES = (
    "predictions.tsv",
    "fold_predictions.tsv",
    "site_predictions.tsv",
    "metrics.tsv",
    "site_metrics.tsv",
    "comparisons.tsv",
    "report.html",
    "figures",
)
RULE = ("classes", "positive", "threshold", "shares")
Model = tuple[str, str]
Cells = dict[str, object]


def summary_paths(plan: Plan) -> list[Path]:
    names = [*SUMMARIES, "paper"] if plan.config.paper else SUMMARIES
    return [plan.results.root / name for name in names]


def retire_summaries(plan: Plan) -> None:
    """Move the tables and report to `previous/`, so that a failed run leaves no stale figure."""
    paths = [plan.results.root / name for name in (*SUMMARIES, "paper")]
    if outdated := [path for path in paths if path.exists()]:
        previous = plan.results.root / "previous"
        remove(previous)
        previous.mkdir()
        for path in outdated:
            path.rename(previous / path.name)


def gather_results(plan: Plan, job: Job, threads: int) -> None:
    """Drop the heatmaps of what have become training slides."""
    results = plan.results
    for model in plan.models:
        for scores in results.scores(*model, "any").parent.glob("*.npz"):
            slide = plan.slides.get(scores.stem)
            if slide and slide.is_training:
                remove(results.heatmap(*model, slide.slide_id))
                remove(results.heatmap(*model, slide.slide_id, ".geojson"))
                remove(scores)
    write_text(Path(plan.ready), "")
    plan.finish("ready", Path(plan.ready), file=plan.ready)


def _row(
    plan: Plan, model: Model, slide_id: str, split: object, predicted: str, p: Iterable[float]
) -> Cells:
    slide = plan.slides[slide_id]
    cells = (*model, slide.cohort, slide_id, slide.patient_id, split, slide.label, predicted, *p)
    return dict(zip(_columns(plan), cells, strict=True))


def _columns(plan: Plan) -> list[str]:
    return [*COLUMNS, *(f"p_{name}" for name in plan.study.classes)]


def _rule(plan: Plan, model: Model) -> list[Any]:
    saved = read_json(plan.results.model(*model) / "model.json")
    return [saved[key] for key in RULE]


def _out_of_fold_rows(plan: Plan, model: Model) -> Iterator[tuple[str, Cells]]:
    folder = plan.workspace(product("model", *model))
    how = describe_call(*_rule(plan, model))
    for slide_id, fold, predicted, p in read_json(folder / "fold.json"):
        row = _row(plan, model, slide_id, "val", predicted, p) | {"fold": fold, "call": how}
        yield "predictions", row
        yield "fold_predictions", row
    for slide_id, fold, predicted, p in read_json(folder / "site_fold.json"):
        row = _row(plan, model, slide_id, "val-sites", predicted, p) | {"fold": fold}
        yield "site_predictions", row


def ensemble_rows(plan: Plan, model: Model) -> Iterator[tuple[str, Cells]]:
    """Yield the rows of test and unlabelled slides, each with the table that it belongs in."""
    rule = _rule(plan, model)
    for slide_id, slide in plan.slides.items():
        if slide.is_training or plan.need(product("scores", *model, slide_id)).excluded:
            continue
        verdict = read_prediction(plan.results.scores(*model, slide_id))
        row = partial(_row, plan, model, slide_id, slide.split)
        last = {"flags": "; ".join(verdict.flags), "call": describe_call(*rule)}
        yield "predictions", row(verdict.predicted, verdict.probabilities.tolist()) | last
        if slide.split == "test":
            for fold, p in enumerate(verdict.fold_probabilities):
                predicted = call(p, *rule)
                yield "fold_predictions", row(predicted, p.tolist()) | {"fold": fold}


def write_predictions(plan: Plan, table: str, rows: Iterable[tuple[str, Cells]]) -> None:
    """Write the rows that belong in `table`."""
    write_table(
        plan.results.root / f"{table}.tsv",
        [*_columns(plan), *LAST_COLUMNS[table]],
        (row for belongs_in, row in rows if belongs_in == table),
    )


def collect_predictions(plan: Plan) -> None:
    rows: list[tuple[str, Cells]] = []
    for model in plan.models:
        found = [*_out_of_fold_rows(plan, model), *ensemble_rows(plan, model)]
        rows += sorted(found, key=lambda pair: str(pair[1]["slide_id"]))
    for table in LAST_COLUMNS:
        write_predictions(plan, table, rows)
