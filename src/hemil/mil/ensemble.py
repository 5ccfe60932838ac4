"""From trained folds to out-of-fold predictions and a model folder. Needs no torch."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from hemil.config import AggregatorSettings, MaskSettings, TileSettings
from hemil.encode.spec import SPEC_FILE
from hemil.mil.folds import RECORD_FILE, WEIGHTS_FILE
from hemil.mil.novelty import novelty_limit
from hemil.outcomes import Calibration, Classes
from hemil.store import atomic, read_json, write_json, write_table

FORMAT_VERSION = 3
HISTORY_COLUMNS = ("fold", "epoch", "train_loss", "val_loss", "val_auc", "chosen")


@dataclass(frozen=True)
class OutOfFold:
    """The prediction for a training slide by the fold that did not train on it."""

    slide_id: str
    fold: int
    probabilities: Float[np.ndarray, " class"]
    predicted: str
    rule: str
    """How `predicted` follows from the probabilities."""


def fold_file(folder: Path, fold: int) -> Path:
    return folder / f"fold-{fold}.safetensors"


def _logits(record: dict[str, Any], classes: list[str]) -> Float[np.ndarray, "slide class"]:
    return np.array(record["logits"])[:, [record["outputs"].index(name) for name in classes]]


def _calibrate(
    records: list[dict[str, Any]], classes: list[str], positive: str | None, rule: str | None
) -> Calibration:
    task = Classes(name="label", classes=classes, positive=positive)
    logits = np.concatenate([_logits(record, classes) for record in records])
    labels = task.encode([label for record in records for label in record["labels"]])
    return task.calibrate(logits, labels, np.arange(len(labels)), call=rule)


def out_of_fold(
    folds: list[Path], classes: list[str], positive: str | None, rule: str | None = None
) -> list[OutOfFold]:
    """Return the calibrated prediction for each fold's validation slides, sorted by slide."""
    records = [read_json(fold / RECORD_FILE) for fold in folds]
    calibration = _calibrate(records, classes, positive, rule)
    how = calibration.describe()
    predictions = [
        OutOfFold(slide_id, fold, p, str(calibration.row(p)["predicted"]), how)
        for fold, record in enumerate(records)
        for slide_id, p in zip(
            record["slide_ids"], calibration.scores(_logits(record, classes)), strict=True
        )
    ]
    return sorted(predictions, key=lambda prediction: prediction.slide_id)


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copyfile(source, target)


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
    classes: list[str],
    positive: str | None,
    encoder_name: str,
    encoder: Path | None,
    tiles: TileSettings,
    mask: MaskSettings,
    colour_rule: str,
    feature_source: str | None = None,
    tile_um: float | None = None,
    rule: str | None = None,
) -> None:
    """Write all that prediction needs into the folder `out`. It names no slide or patient."""
    records = [read_json(fold / RECORD_FILE) for fold in folds]
    calibration = _calibrate(records, classes, positive, rule)
    description = {
        "format_version": FORMAT_VERSION,
        **calibration.to_json(),
        "novelty_limit": novelty_limit(np.concatenate([record["novelty"] for record in records])),
        "fold_outputs": [record["outputs"] for record in records],
        "linked": any(record["linked"] for record in records),
        "settings": settings.model_dump(mode="json"),
        "encoder_name": encoder_name,
        "feature_source": feature_source,
        "tile_um": tile_um,
        "has_encoder": encoder is not None,
        "tiles": tiles.model_dump(mode="json"),
        "mask": mask.model_dump(mode="json"),
        "colour_rule": colour_rule,
    }
    history = (
        {"fold": fold, **row} for fold, record in enumerate(records) for row in record["history"]
    )
    with atomic(out) as partial:
        write_json(partial / "model.json", description)
        write_table(partial / "history.tsv", HISTORY_COLUMNS, history)
        for fold, folder in enumerate(folds):
            _link_or_copy(folder / WEIGHTS_FILE, fold_file(partial, fold))
        if encoder is not None:
            shutil.copytree(encoder, partial / "encoder", copy_function=_link_or_copy)
            _drop_slide_ids(partial / "encoder" / SPEC_FILE)
