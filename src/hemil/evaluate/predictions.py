"""Writes and reads the tables of predictions."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hemil.cohort.study import SlideRow, Study
from hemil.config import Config
from hemil.errors import HemilError
from hemil.outcomes import Calibration, Task, load_calibration
from hemil.outcomes.task import Outputs, Scores
from hemil.store import Results, read_json, read_prediction, read_table, write_table

PREDICTION_FILES = ("predictions.tsv", "fold_predictions.tsv", "site_predictions.tsv")
CASE_COLUMNS = ("encoder", "aggregator", "cohort", "slide_id", "patient_id", "split")

OutOfFold = tuple[Sequence[str], Sequence[int], Outputs]
"""Training slides, the fold that did not train on each, and that fold's outputs."""


class Model(NamedTuple):
    encoder: str
    aggregator: str


def saved_calibration(results: Results, model: Model) -> Calibration:
    return load_calibration(read_json(results.model(*model) / "model.json"))


def write_predictions(
    study: Study,
    config: Config,
    results: Results,
    models: Mapping[tuple[str, str], Mapping[str, OutOfFold]],
) -> None:
    """Write `PREDICTION_FILES`. Each model comes with its outputs for `val` and `val-sites`."""
    tables = (
        pd.concat(_model_rows(study, config, results, Model(*model), own))
        for model, own in models.items()
    )
    rows = pd.concat(table.sort_values("slide_id", kind="stable") for table in tables)
    columns = [*CASE_COLUMNS, *study.task.outcome_columns, *study.task.prediction_columns]
    by_site, by_fold = rows["split"] == "val-sites", rows["fold"].notna()
    for name, chosen, last in (
        ("predictions.tsv", (rows["split"] == "val") | ~by_fold, "flags"),
        ("fold_predictions.tsv", by_fold & ~by_site, "fold"),
        ("site_predictions.tsv", by_site, "fold"),
    ):
        write_table(results.root / name, [*columns, last, "call"], rows[chosen].to_dict("records"))


def _model_rows(
    study: Study, config: Config, results: Results, model: Model, splits: Mapping[str, OutOfFold]
) -> Iterator[pd.DataFrame]:
    task, saved = study.task, saved_calibration(results, model)
    named = {slide.slide_id: slide for slide in study.slides}
    for split, (slide_ids, folds, outputs) in splits.items():
        slides, calibration = [named[slide_id] for slide_id in slide_ids], saved
        if split != "val":
            y, patient_ids = (
                task.encode([s.outcome for s in slides]),
                [s.patient_id for s in slides],
            )
            calibration = task.calibrate(outputs, y, patient_ids, call=config.evaluation.call)
        rows = _rows(model, slides, calibration.scores(outputs), calibration)
        yield rows.assign(split=split, fold=folds)

    slides, scores, flags, by_fold = [], [], [], []
    for slide in study.slides:
        if not slide.is_training and (path := results.scores(*model, slide.slide_id)).exists():
            prediction = read_prediction(path)
            slides.append(slide)
            scores.append(prediction.probabilities)
            flags.append("; ".join(prediction.flags))
            by_fold.append(prediction.fold_probabilities)
    shape = len(slides), len(task.score_columns)
    yield _rows(model, slides, np.reshape(scores, shape), saved).assign(flags=flags, fold=np.nan)
    for fold, own in enumerate(zip(*by_fold, strict=True)):
        yield _rows(model, slides, np.array(own), saved).assign(fold=fold).query("split == 'test'")


def _rows(
    model: Model, slides: list[SlideRow], scores: Scores, calibration: Calibration
) -> pd.DataFrame:
    task = calibration.task
    about = {key: [getattr(slide, key) for slide in slides] for key in CASE_COLUMNS[2:]}
    known = {row: slide.outcome for row, slide in enumerate(slides) if slide.outcome is not None}
    outcomes = pd.DataFrame(task.decode(task.encode(list(known.values()))), index=list(known))
    rows = pd.DataFrame(about | calibration.columns(scores)).join(outcomes)
    return rows.assign(**model._asdict(), call=calibration.describe())


def read_predictions(path: Path, task: Task) -> pd.DataFrame:
    """Return a table's rows that have an outcome, with scores and numeric calls as numbers."""
    columns = [*CASE_COLUMNS, *task.outcome_columns, *task.prediction_columns, "fold"]
    table = pd.DataFrame(read_table(path), columns=columns)
    for name in set(task.prediction_columns) - set(task.text_columns):
        table[name] = np.array([cell or "nan" for cell in table[name]], float)
    table = table[table[task.outcome_columns[0]] != ""]
    for row in table[~np.isfinite(table[task.score_columns]).all(axis=1)].itertuples():
        raise HemilError(
            f"{path} has no valid prediction for slide '{row.slide_id}' from "
            f"{row.encoder}/{row.aggregator}. Check that slide's features, and train again."
        )
    return table
