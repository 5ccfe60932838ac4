"""From trained folds to out-of-fold predictions and a model folder. Needs no torch."""

import shutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hemil.config import AggregatorSettings, EvaluationSettings, MaskSettings, TileSettings
from hemil.encode.spec import SPEC_FILE
from hemil.mil.folds import RECORD_FILE, WEIGHTS_FILE
from hemil.mil.novelty import novelty_limit
from hemil.outcomes import Calibration, Task
from hemil.outcomes.loss import loss_of
from hemil.outcomes.task import Outputs
from hemil.store import atomic, read_json, write_json, write_table
from hemil.store.files import link_or_copy
from hemil.store.results import REFIT_FOLDER

FORMAT_VERSION = 4


class OutOfFold(NamedTuple):
    """Training slides, the fold that did not train on each, and that fold's outputs."""

    slide_ids: list[str]
    folds: list[int]
    outputs: Outputs


def fold_file(folder: Path, fold: int) -> Path:
    return folder / f"fold-{fold}.safetensors"


def _records(folds: list[Path]) -> list[dict[str, Any]]:
    return [read_json(fold / RECORD_FILE) for fold in folds]


def out_of_fold(folds: list[Path], task: Task) -> OutOfFold:
    """Return the outputs for each fold's validation slides, before calibration."""
    records, read_out = _records(folds), loss_of(task).outputs
    return OutOfFold(
        [slide_id for record in records for slide_id in record["slide_ids"]],
        [fold for fold, record in enumerate(records) for _ in record["slide_ids"]],
        np.concatenate([read_out(task, r["outputs"], np.array(r["logits"])) for r in records]),
    )


def calibrate(folds: list[Path], task: Task, evaluation: EvaluationSettings) -> Calibration:
    records = _records(folds)
    y = task.encode([outcome for record in records for outcome in record["labels"]])
    patients = [name for r in records for name in r.get("patient_ids", r["slide_ids"])]
    rule = evaluation.model_dump(include={"call", "coverage"})
    return task.calibrate(out_of_fold(folds, task).outputs, y, patients, **rule)


def _drop_slide_ids(path: Path) -> None:
    if path.exists() and "pretraining" in (spec := read_json(path)):
        for key in ("slide_ids", "patients"):
            spec["pretraining"].pop(key, None)
        write_json(path, spec)  # A new file, so the linked original keeps them.


def save_model(
    folds: list[Path],
    out: Path,
    *,
    settings: AggregatorSettings,
    task: Task,
    evaluation: EvaluationSettings,
    encoder_name: str,
    encoder: Path | None,
    tiles: TileSettings,
    mask: MaskSettings,
    colour_rule: str,
    feature_source: str | None = None,
    fingerprint: str | None = None,
    tile_um: float | None = None,
    refit: Path | None = None,
) -> None:
    """Write all that prediction needs into the folder `out`. It names no slide or patient.

    The fold `refit`, trained on all slides, becomes a second model in a subfolder.
    """
    distances = np.concatenate([record["novelty"] for record in _records(folds)])
    description = {
        "format_version": FORMAT_VERSION,
        **calibrate(folds, task, evaluation).to_json(),
        "novelty_limit": novelty_limit(distances),
        "settings": settings.model_dump(mode="json"),
        "encoder_name": encoder_name,
        "coverage": evaluation.coverage,
        "feature_source": feature_source,
        "fingerprint": fingerprint,
        "tile_um": tile_um,
        "has_encoder": encoder is not None,
        "tiles": tiles.model_dump(mode="json"),
        "mask": mask.model_dump(mode="json"),
        "colour_rule": colour_rule,
    }
    with atomic(out) as partial:
        _write(partial, description | {"refit": False}, folds, encoder)
        if refit:
            _write(partial / REFIT_FOLDER, description | {"refit": True}, [refit], encoder)


def _write(out: Path, description: dict[str, Any], folds: list[Path], encoder: Path | None) -> None:
    records = _records(folds)
    description["fold_outputs"] = [record["outputs"] for record in records]
    description["linked"] = any(record["linked"] for record in records)
    description["branches"] = [record.get("branch") for record in records]
    write_json(out / "model.json", description)
    history = [{"fold": fold, **row} for fold, r in enumerate(records) for row in r["history"]]
    write_table(out / "history.tsv", list(history[0]), history)
    for fold, folder in enumerate(folds):
        link_or_copy(folder / WEIGHTS_FILE, fold_file(out, fold))
    if encoder is not None:
        shutil.copytree(encoder, out / "encoder", copy_function=link_or_copy)
        _drop_slide_ids(out / "encoder" / SPEC_FILE)
