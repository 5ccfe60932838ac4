"""The tables of predictions, cut into the sets of cases that are scored together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from hemil.cohort.study import Study
from hemil.errors import HemilError
from hemil.evaluate.cases import Cases, by_patient
from hemil.store import Results, Row, read_json, read_table

SPLITS = ("test", "val", "val-sites")
POOLED = "(all)"


class Model(NamedTuple):
    encoder: str
    aggregator: str


@dataclass(frozen=True)
class Group:
    """One model's cases in one cohort or site, split and level."""

    model: Model
    name: str
    split: str
    level: str
    cases: Cases
    folds: list[Cases]
    note: str = ""


class Predictions:
    """A study's predictions of labelled slides."""

    def __init__(self, study: Study, results: Results) -> None:
        self.classes = study.classes
        self.positive = None if study.positive is None else study.classes.index(study.positive)
        self._sites = {s.slide_id: getattr(s, study.breakdown) for s in study.slides}
        self._joined = {s.patient_id: s.group for s in study.slides if s.group}
        self._rows = self._read(results, "predictions") + self._read(results, "site_predictions")
        self._fold_rows = self._read(results, "fold_predictions")
        self._models = list(dict.fromkeys(map(_model, self._rows)))
        self._saved = {
            model: read_json(results.model(*model) / "model.json") for model in self._models
        }
        labels = defaultdict(set)
        for slide in study.slides:
            if slide.label is not None:
                labels[slide.patient_id].add(slide.label)
        self._mixed_cohorts = {s.cohort for s in study.slides if len(labels[s.patient_id]) > 1}

    def _read(self, results: Results, name: str) -> list[Row]:
        path = results.root / f"{name}.tsv"
        rows = [row for row in read_table(path) if row["label"] and row["split"] in SPLITS]
        columns = [f"p_{name}" for name in self.classes]
        for row in rows:
            if not all(0 <= float(row[column] or "nan") <= 1 for column in columns):
                raise HemilError(
                    f"{path} has no valid probabilities for slide '{row['slide_id']}' from "
                    f"{'/'.join(_model(row))}. Check that slide's features, and train again."
                )
        return rows

    def tested(self) -> dict[Model, set[str]]:
        """Return each model's test slides. An encoder may have had to exclude some."""
        slide_ids: dict[Model, set[str]] = {model: set() for model in self._models}
        for row in self._rows:
            if row["split"] == "test":
                slide_ids[_model(row)].add(row["slide_id"])
        return slide_ids

    def groups(self, by: Literal["cohort", "site"]) -> Iterator[Group]:
        """Yield groups by model, then split, then name; slides come before patients."""
        pooled = self._splits_to_pool() if by == "cohort" else set()
        rows, fold_rows = (
            self._gather(table, by, pooled) for table in (self._rows, self._fold_rows)
        )
        for key in sorted(rows, key=lambda k: (self._models.index(k[0]), SPLITS.index(k[2]), k[1])):
            by_fold = defaultdict(list)
            for row in fold_rows.get(key, []):
                by_fold[row["fold"]].append(row)
            slides = Cases.from_rows(rows[key], self.classes)
            folds = [Cases.from_rows(by_fold[fold], self.classes) for fold in sorted(by_fold)]
            group = Group(*key, "slide", slides, folds)
            yield self._clustered(group)
            mixed = any(row["cohort"] in self._mixed_cohorts for row in rows[key])
            any_slide = mixed and self.positive is not None
            yield self._clustered(self._by_patient(group, any_slide))

    def _clustered(self, group: Group) -> Group:
        """Resample patients who may be one person as one, so that copies narrow no interval."""
        ids = np.array([self._joined.get(name, name) for name in group.cases.patient_ids], str)
        return replace(group, cases=replace(group.cases, patient_ids=ids))

    def _splits_to_pool(self) -> set[str]:
        """Return the splits with a cohort of one class, as when each class has its own sheet."""
        labels: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for row in self._rows:
            labels[row["split"]][row["cohort"]].add(row["label"])
        return {
            split
            for split, cohorts in labels.items()
            if len(cohorts) > 1 and min(map(len, cohorts.values())) == 1
        }

    def _gather(
        self, rows: Iterable[Row], by: str, pooled: set[str]
    ) -> dict[tuple[Model, str, str], list[Row]]:
        gathered = defaultdict(list)
        for row in rows:
            model, split = _model(row), row["split"]
            if name := row["cohort"] if by == "cohort" else self._sites[row["slide_id"]]:
                gathered[model, name, split].append(row)
            if split in pooled:
                gathered[model, POOLED, split].append(row)
        return gathered

    def _by_patient(self, group: Group, any_slide: bool) -> Group:
        rule = {key: self._saved[group.model][key] for key in ("threshold", "shares")}
        patients, *folds = (
            by_patient(slides, positive=self.positive, any_slide=any_slide, **rule)
            for slides in (group.cases, *group.folds)
        )
        note = "a patient is positive if any slide is" if any_slide else ""
        if n_lost := len(np.unique(group.cases.patient_ids)) - len(patients):
            note = f"{n_lost} left out: patients whose slides have different labels"
        return Group(group.model, group.name, group.split, "patient", patients, folds, note)


def _model(row: Row) -> Model:
    return Model(row["encoder"], row["aggregator"])
