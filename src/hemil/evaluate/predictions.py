"""Writes and reads the tables of predictions."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from hemil.cohort.cases import cohorts_with_mixed_patients
from hemil.cohort.study import SlideRow, Study
from hemil.config import Config
from hemil.errors import HemilError
from hemil.evaluate.clinical import calibrate, fit_clinical, load_clinical
from hemil.outcomes import Calibration, Task, load_calibration
from hemil.outcomes.predictions import Predictions
from hemil.outcomes.task import Outputs, Scores
from hemil.store import Results, read_json, read_prediction, read_table, write_table

logger = logging.getLogger(__name__)

CASE_COLUMNS = ("encoder", "aggregator", "cohort", "slide_id", "patient_id", "split")

OutOfFold = tuple[Sequence[str], Sequence[int], Outputs]
"""Training slides, the fold that did not train on each, and that fold's outputs."""


class Model(NamedTuple):
    encoder: str
    aggregator: str

    @classmethod
    def of(cls, row: Mapping[str, str], suffix: str = "") -> "Model":
        return cls(row[f"encoder{suffix}"], row[f"aggregator{suffix}"])

    def __str__(self) -> str:
        return f"{self.encoder} + {self.aggregator}"

    @property
    def with_clinical(self) -> "Model":
        return Model(self.encoder, f"{self.aggregator}+clinical")

    @property
    def is_image_alone(self) -> bool:
        return self != CLINICAL and not self.aggregator.endswith("+clinical")


CLINICAL = Model("none", "clinical")


def saved_calibrations(results: Results, models: Iterable[Model]) -> dict[Model, Calibration]:
    """Return those of the models of the image among `models`, and of their clinical ones."""
    found = {}
    for model in (model for model in models if model.is_image_alone):
        found[model] = load_calibration(read_json(results.model(*model) / "model.json"))
        if clinical := load_clinical(results.model(*model)):
            found |= {model.with_clinical: clinical.combined, CLINICAL: clinical.alone}
    return found


def save_clinical(study: Study, config: Config, out_of_fold: OutOfFold, folder: Path) -> None:
    """Add the study's covariates, if it has any, to the model that is saved in `folder`."""
    if config.covariates:
        slide_ids, _, outputs = out_of_fold
        image = load_calibration(read_json(folder / "model.json")).scores(outputs)
        clinical, *_ = fit_clinical(study, config, "val", _slides(study, slide_ids), image)
        for description in (folder / "model.json", *folder.glob("*/model.json")):  # And a refit.
            clinical.save(description.parent)


def write_predictions(
    study: Study,
    config: Config,
    results: Results,
    models: Mapping[tuple[str, str], Mapping[str, OutOfFold]],
) -> None:
    """Write all the tables. Each model comes with its outputs for `val` and `val-sites`."""
    images = [Model(*model) for model in models]
    calibrations, parts = saved_calibrations(results, images), []
    for model in images:
        for split, out_of_fold in models[model].items():
            parts += _out_of_fold_rows(study, config, model, calibrations, split, out_of_fold)
        parts += _ensemble_rows(study, results, model, calibrations)
    # Every model of the image brings the clinical one's rows.
    rows = pd.concat(parts).drop_duplicates([*CASE_COLUMNS, "fold"])
    order = [*images, *(model.with_clinical for model in images), CLINICAL]
    rows["order"] = list(map(order.index, map(Model, rows["encoder"], rows["aggregator"])))
    rows = rows.sort_values(["order", "slide_id"])
    by_site, by_fold = rows["split"] == "val-sites", rows["fold"].notna()

    def write(name: str, chosen: pd.DataFrame, extra: str) -> None:
        columns = [column for column in _columns(study.task, extra) if column in chosen]
        write_table(results.root / name, columns, chosen.to_dict("records"))

    write("predictions.tsv", rows[(rows["split"] == "val") | ~by_fold], "flags")
    write("fold_predictions.tsv", rows[by_fold & ~by_site], "fold")
    write("site_predictions.tsv", rows[by_site], "fold")
    slides = read_predictions(results.root / "predictions.tsv", study.task)
    patients = [slides[:0].drop(columns="slide_id"), *_patient_rows(study, slides, calibrations)]
    write("patient_predictions.tsv", pd.concat(patients), "flags")


def read_predictions(path: Path, task: Task) -> pd.DataFrame:
    """Return a table of predictions, with its scores and numeric calls as numbers."""
    table = pd.DataFrame(read_table(path)).reindex(
        columns=_columns(task, "flags", "fold"), fill_value=""
    )
    for name in set(task.prediction_columns) - set(task.text_columns):
        table[name] = np.array([cell or "nan" for cell in table[name].tolist()], float)
    for row in table[~np.isfinite(table[task.score_columns]).all(axis=1)].itertuples():
        raise HemilError(
            f"{path} has no valid prediction for slide '{row.slide_id}' from "
            f"{row.encoder}/{row.aggregator}. Check that slide's features, and train again."
        )
    return table


def _columns(task: Task, *extra: str) -> list[str]:
    return [*CASE_COLUMNS, *task.outcome_columns, *task.prediction_columns, *extra, "call"]


def _slides(study: Study, slide_ids: Sequence[str]) -> list[SlideRow]:
    named = {slide.slide_id: slide for slide in study.slides}
    return [named[slide_id] for slide_id in slide_ids]


def _rows(
    model: Model, slides: list[SlideRow], scores: Scores, calibration: Calibration
) -> pd.DataFrame:
    task = calibration.task
    about = {key: [getattr(slide, key) for slide in slides] for key in CASE_COLUMNS[2:]}
    known = {row: slide.outcome for row, slide in enumerate(slides) if slide.outcome is not None}
    outcomes = pd.DataFrame(task.decode(task.encode(list(known.values()))), index=list(known))
    rows = pd.DataFrame(about | calibration.columns(scores)).join(outcomes)
    return rows.assign(**model._asdict(), call=calibration.describe(), flags="", fold=np.nan)


def _out_of_fold_rows(
    study: Study,
    config: Config,
    model: Model,
    calibrations: dict[Model, Calibration],
    split: str,
    out_of_fold: OutOfFold,
) -> list[pd.DataFrame]:
    slide_ids, folds, outputs = out_of_fold
    slides, calibration = _slides(study, slide_ids), calibrations[model]
    if split != "val":
        calibration = calibrate(study.task, config, outputs, slides)
    parts = [_rows(model, slides, image := calibration.scores(outputs), calibration)]
    if config.covariates:
        clinical, alone, combined = fit_clinical(study, config, split, slides, image)
        parts.append(_rows(model.with_clinical, slides, combined, clinical.combined))
        parts.append(_rows(CLINICAL, slides, alone, clinical.alone))
    return [rows.assign(split=split, fold=folds) for rows in parts]


def _ensemble_rows(
    study: Study, results: Results, model: Model, calibrations: dict[Model, Calibration]
) -> Iterator[pd.DataFrame]:
    """Yield the rows of the slides that no fold trained on, then of each fold on test slides."""
    slides, scores, flags = [], [], []
    for slide in study.slides:
        if not slide.is_training and (path := results.scores(*model, slide.slide_id)).exists():
            prediction = read_prediction(path)
            slides.append(slide)
            scores.append([prediction.scores, *prediction.fold_scores])
            flags.append("; ".join(prediction.flags))
    clinical = load_clinical(results.model(*model))
    if clinical and slides and (lacking := clinical.lacking(slides)):
        logger.warning(f"No clinical predictions: no slide has a value for {', '.join(lacking)}.")
        clinical = None
    nothing = np.empty((1, 0, len(study.task.score_columns)))
    for fold, image in enumerate(np.stack(scores, axis=1) if slides else nothing, -1):
        parts = [_rows(model, slides, image, calibrations[model]).assign(flags=flags)]
        if clinical:
            alone, combined = clinical.scores(slides, image)
            both = _rows(model.with_clinical, slides, combined, clinical.combined)
            parts.append(both.assign(flags=flags))
            if fold < 0:
                parts.append(_rows(CLINICAL, slides, alone, clinical.alone))
        for rows in parts:
            yield rows if fold < 0 else rows[rows["split"] == "test"].assign(fold=fold)


def _patient_rows(
    study: Study, slides: pd.DataFrame, calibrations: dict[Model, Calibration]
) -> Iterator[pd.DataFrame]:
    """Yield a row for each patient of each model and cohort, as the `patient` metrics see them."""
    task, mixed = study.task, cohorts_with_mixed_patients(study.slides)
    is_known = slides[task.outcome_columns[0]] != ""
    # A patient is judged by the slides that have an outcome, if any has.
    slides = slides.assign(known=is_known)
    slides = slides[is_known | ~slides["patient_id"].isin(slides["patient_id"][is_known])]
    for model, own in slides.groupby(list(Model._fields), sort=False):
        calibration, parts = calibrations[Model(*model)], []
        for (cohort, split, known), rows in own.groupby(["cohort", "split", "known"]):
            cases = Predictions.from_table(rows, task, with_outcomes=False)
            patients, _ = task.by_patient(cases, calibration, cohort in mixed)
            columns = dict(zip(task.score_columns, patients.scores.T, strict=True))
            table = pd.DataFrame(columns | patients.calls, index=patients.ids)
            if known:
                cases = Predictions.from_table(rows, task)
                patients, _ = task.by_patient(cases, calibration, cohort in mixed)
                table = table.join(pd.DataFrame(task.decode(patients.y), index=patients.ids))
            flagged = rows[rows["flags"] != ""].groupby("patient_id")["flags"].agg("; ".join)
            flags = flagged.map(lambda text: "; ".join(dict.fromkeys(text.split("; "))))
            parts.append(table.assign(cohort=cohort, split=split, flags=flags))
        table = pd.concat(parts).sort_index().reset_index(names="patient_id")
        yield table.assign(**Model(*model)._asdict(), call=calibration.describe())
