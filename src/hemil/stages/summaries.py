"""Jobs that gather all slides and models into tables of predictions."""

import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from hemil.engine.plan import Job, Plan, product
from hemil.errors import HemilError
from hemil.outcomes import load_calibration
from hemil.stages.common.failures import (
    Model,
    as_finished,
    describe_failures,
    failures,
    finished_models,
)
from hemil.stages.common.mixtures import unknown_scales
from hemil.store import read_json, read_prediction, remove, write_table, write_text
from hemil.store.ledger import Ledger
from hemil.store.results import SUMMARY_FILES

logger = logging.getLogger(__name__)
COLUMNS = (
    *("encoder", "aggregator", "cohort", "slide_id", "patient_id"),
    *("split", "label", "predicted"),
)
LAST_COLUMNS = {
    "predictions": ("flags", "call"),
    "fold_predictions": ("fold", "call"),
    "site_predictions": ("fold", "call"),
}
Cells = dict[str, object]


def summary_paths(plan: Plan) -> list[Path]:
    names = [*SUMMARY_FILES, "figures", *["paper/README.md"] * bool(plan.config.paper)]
    return [plan.results.root / name for name in names]


def gather_results(plan: Plan, job: Job, threads: int) -> None:
    """Drop what is left of failed models, and the heatmaps of what have become training slides."""
    results = plan.results
    for model in failures(plan):
        if not plan.made(product("model", *model)):
            remove(results.model(*model))
            remove(results.scores(*model, "any").parent)
            remove(results.heatmap(*model, "any").parent)
    if not finished_models(plan):
        raise HemilError("\n".join(describe_failures(plan)))
    # No job has read whole the slides that an earlier hemil has done.
    with suppress(FileNotFoundError):
        plan.inputs.of(path for s in plan.study.slides for path in (s.path, s.features) if path)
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


def _out_of_fold_rows(plan: Plan, model: Model) -> Iterator[tuple[str, Cells]]:
    folder = plan.workspace(product("model", *model))
    for slide_id, fold, predicted, p, how in read_json(folder / "fold.json"):
        row = _row(plan, model, slide_id, "val", predicted, p) | {"fold": fold, "call": how}
        yield "predictions", row
        yield "fold_predictions", row
    for slide_id, fold, predicted, p, how in read_json(folder / "site_fold.json"):
        row = _row(plan, model, slide_id, "val-sites", predicted, p) | {"fold": fold, "call": how}
        yield "site_predictions", row


def ensemble_rows(plan: Plan, model: Model) -> Iterator[tuple[str, Cells]]:
    """Yield the rows of test and unlabelled slides, each with the table that it belongs in."""
    calibration = load_calibration(read_json(plan.results.model(*model) / "model.json"))
    for slide_id, slide in plan.slides.items():
        if slide.is_training or plan.need(product("scores", *model, slide_id)).excluded:
            continue
        verdict = read_prediction(plan.results.scores(*model, slide_id))
        row = partial(_row, plan, model, slide_id, slide.split)
        last = {"flags": "; ".join(verdict.flags), "call": calibration.describe()}
        yield "predictions", row(str(verdict.predicted), verdict.probabilities.tolist()) | last
        if slide.split == "test":
            for fold, p in enumerate(verdict.fold_probabilities):
                predicted = str(calibration.row(p)["predicted"])
                yield "fold_predictions", row(predicted, p.tolist()) | last | {"fold": fold}


def write_predictions(plan: Plan, table: str, rows: Iterable[tuple[str, Cells]]) -> None:
    """Write the rows that belong in `table`."""
    write_table(
        plan.results.root / f"{table}.tsv",
        [*_columns(plan), *LAST_COLUMNS[table]],
        (row for belongs_in, row in rows if belongs_in == table),
    )


def collect_predictions(plan: Plan) -> None:
    rows: list[tuple[str, Cells]] = []
    for model in finished_models(plan):
        found = [*_out_of_fold_rows(plan, model), *ensemble_rows(plan, model)]
        rows += sorted(found, key=lambda pair: str(pair[1]["slide_id"]))
    for table in LAST_COLUMNS:
        write_predictions(plan, table, rows)


def write_report(plan: Plan, bundled: Path) -> None:
    """Write the report. `bundled` gets its figures for Snakemake, which may empty that folder."""
    from hemil import report

    root = plan.results.root
    study, config = as_finished(plan)
    for note in unknown_scales(plan):
        logger.warning(note)
        study.warnings.append(note)
    report.write_report(study, config, plan.results)
    bundled.mkdir(parents=True, exist_ok=True)
    for figure in Ledger(root).own_files(root / "figures"):
        shutil.copyfile(figure, bundled / figure.name)
