"""The tables of predictions, cut into the sets of cases that are scored together."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hemil.cohort.cases import cohorts_with_mixed_patients
from hemil.cohort.study import Study
from hemil.evaluate.clinical import load_clinical
from hemil.evaluate.covariates import design_matrix
from hemil.evaluate.predictions import Model, read_predictions, saved_calibrations
from hemil.outcomes.predictions import Predictions
from hemil.store import Results

SPLITS = ("test", "val", "val-sites")
POOLED = "(all)"
Line = dict[str, object]


@dataclass(frozen=True)
class Group:
    """One model's cases in one place, such as a cohort or a site, split and level."""

    model: Model
    place: dict[str, str]
    split: str
    level: str
    cases: Predictions
    folds: list[Predictions]
    note: str = ""

    def line(self) -> Line:
        return {**self.model._asdict(), **self.place, "split": self.split, "level": self.level}


class Groups:
    """A study's predictions of the slides that have an outcome."""

    def __init__(self, study: Study, results: Results) -> None:
        self._study, self._task = study, study.task
        names = {"predictions": False, "site_predictions": False, "fold_predictions": True}
        rows = pd.concat(
            read_predictions(results.root / f"{name}.tsv", study.task).assign(of_fold=of_fold)
            for name, of_fold in names.items()
        )
        self.models = list(dict.fromkeys(map(Model, rows["encoder"], rows["aggregator"])))
        self._calibrations = saved_calibrations(results, self.models)
        rows = rows[rows["split"].isin(SPLITS) & (rows[study.task.outcome_columns[0]] != "")]
        self._rows = rows.sort_values("slide_id", kind="stable", ignore_index=True)
        self._all = self._adjustable = Predictions.from_table(self._rows, study.task)
        if self.models and (clinical := load_clinical(results.model(*self.models[0]))):
            x = design_matrix(clinical.linear.terms, study.slides)
            places = pd.Index(s.slide_id for s in study.slides).get_indexer(self._all.ids)
            if not clinical.lacking(study.slides):
                self._adjustable = replace(self._all, covariates=x[places])
        self._mixed = (
            self._rows["cohort"].isin(cohorts_with_mixed_patients(study.slides)).to_numpy()
        )
        self._joined = {s.patient_id: s.group for s in study.slides if s.group}

    def tested(self) -> dict[Model, set[str]]:
        """Return each model's test slides. An encoder may have had to exclude some."""
        rows = self._rows[self._rows["split"] == "test"]
        by_model = rows.groupby(list(Model._fields))["slide_id"].agg(set)
        return {model: by_model.get(model, set()) for model in self.models if model.is_image_alone}

    def by_cohort(self) -> list[Group]:
        return list(self._groups(self._with_pooled(), ["cohort"]))

    def by_site(self) -> list[Group]:
        sites = {s.slide_id: getattr(s, self._study.breakdown) or None for s in self._study.slides}
        rows = self._rows.assign(site=self._rows["slide_id"].map(sites))
        return list(self._groups(rows, ["site"]))

    def by_subgroup(self, column: str, names: Mapping[str, str]) -> list[Group]:
        rows = self._with_pooled().query("split != 'val-sites'")
        rows = rows.assign(column=column, group=rows["slide_id"].map(names))
        return list(self._groups(rows, ["cohort", "column", "group"]))

    def _with_pooled(self) -> pd.DataFrame:
        """Out-of-fold cohorts are also pooled, and test cohorts if one has a single outcome."""
        rows = self._rows
        n_outcomes = rows.groupby(["split", "cohort"])[self._task.outcome_columns[0]].nunique()
        pooled = [
            split
            for split, own in n_outcomes.groupby("split")
            if len(own) > 1 and (split != "test" or own.min() == 1)
        ]
        return pd.concat([rows, rows[rows["split"].isin(pooled)].assign(cohort=POOLED)])

    def _groups(self, rows: pd.DataFrame, place: list[str]) -> Iterator[Group]:
        """Yield groups by model, then split, then place; slides come before patients."""
        rows = rows.dropna(subset=place)
        index, fold, of_fold = (np.asarray(c) for c in (rows.index, rows["fold"], rows["of_fold"]))
        members = rows.groupby([*Model._fields, "split", *place]).indices
        for key in sorted(members, key=lambda key: (self.models.index(key[:2]), key[2:])):
            own, model = members[key], Model(*key[:2])
            whole, parts = index[own[~of_fold[own]]], own[of_fold[own]]
            folds = [index[parts[fold[parts] == name]] for name in np.unique(fold[parts])]
            source = self._adjustable if model.is_image_alone else self._all
            slides = [source.take(some) for some in (whole, *folds)]
            calibration, is_mixed = self._calibrations[model], self._mixed[whole].any()
            merged = [self._task.by_patient(some, calibration, is_mixed) for some in slides]
            for level, (cases, *by_fold), note in (
                ("slide", slides, ""),
                ("patient", [patients for patients, _ in merged], merged[0][1]),
            ):
                # Patients who may be one person are resampled as one: copies narrow no interval.
                joined = [self._joined.get(name, name) for name in cases.patient_ids.tolist()]
                cases = replace(cases, patient_ids=np.array(joined, str))
                where = dict(zip(place, key[3:], strict=True))
                yield Group(model, where, key[2], level, cases, by_fold, note)
