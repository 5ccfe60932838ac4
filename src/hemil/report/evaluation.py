"""One target's tables of predictions and metrics, read once and indexed for the report."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from hemil.cohort.study import Study
from hemil.config import Config
from hemil.evaluate import load_clinical
from hemil.evaluate.groups import SPLITS
from hemil.evaluate.predictions import CLINICAL, Model
from hemil.outcomes import Calibration, load_calibration
from hemil.outcomes.bootstrap import ALPHA
from hemil.outcomes.figures import figures_for
from hemil.report.estimate import Estimate
from hemil.report.predictions import model_names, typed_predictions
from hemil.report.quality import Quality
from hemil.store import Results, Row, read_json, read_table
from hemil.store.results import REFIT_FOLDER
from hemil.wording import counted

MOST_COMPARED = 4


class Scope(NamedTuple):
    """The cases behind a figure: one split of a cohort, or of a site."""

    group: str
    split: str


class Evaluation:
    """`lead` is the config's first model, so that no result chose it."""

    def __init__(self, study: Study, config: Config, results: Results) -> None:
        self.study, self.config, self.results = study, config, results
        self.task, self.figures = study.task, figures_for(study.task)
        self.metric_name = self.figures.metric_names[self.task.metric]
        self.cohorts = sorted({slide.cohort for slide in study.slides})
        self.coverage = config.evaluation.coverage
        self.is_demo = is_demo(config, results)
        self.is_external = not any(slide.is_training for slide in study.slides)

        rows = self.table("predictions.tsv")
        found = set(map(Model.of, rows))
        self.models = [m for m in model_names(config) if m in found] or model_names(config)
        self.lead = self.models[0]
        self.predictions = self._frame(rows + self.table("site_predictions.tsv"))
        """The lead model's, by slide."""
        self.quality = Quality(study, results, set(self.predictions["slide_id"]))
        self.slides = self._slides()
        """Every slide's patient, cohort, split and outcome. All counts are taken from these."""
        self.used = self.slides[~self.slides["is_excluded"]]
        labelled = self.labelled(self.used)
        n_cases = len(labelled.drop_duplicates(["patient_id", *self.task.outcome_columns]))
        by_patient = n_patients(labelled) == n_cases < len(labelled)
        self.level = "patient" if by_patient and self._patient_rows else "slide"
        """What figures count: patients, unless a patient's slides may differ in outcome."""

        self._metrics: dict[tuple[Model, Scope, str], dict[str, Estimate]] = defaultdict(dict)
        self.notes: dict[tuple[Scope, str], str] = {}
        """What the lead model's metrics leave out, by scope and level."""
        for row in self.table("metrics.tsv"):
            model, scope = Model.of(row), Scope(row["cohort"], row["split"])
            if row["value"]:
                self._metrics[model, scope, row["level"]][row["metric"]] = self.estimate(row)
            if model == self.lead:
                self.notes[scope, row["level"]] = row["note"]
        self.scopes = sorted(
            {scope for scope, _ in self.notes},
            key=lambda s: (SPLITS.index(s.split), -len(self.scored(s)), s.group),
        )
        """Test before cross-validation, and the largest first: never by result."""

    def table(self, name: str) -> list[Row]:
        path = self.results.root / name
        return read_table(path) if path.exists() else []

    def estimate(self, row: Row) -> Estimate:
        in_unit = row["metric"] in self.figures.in_unit
        return Estimate.of(row, "value", "low", "high", "p", in_unit=in_unit)

    def _frame(self, rows: list[Row]) -> pd.DataFrame:
        own = [row for row in rows if Model.of(row) == self.lead]
        return typed_predictions(own, self.figures)

    @cached_property
    def _patient_rows(self) -> list[Row]:
        return self.table("patient_predictions.tsv")

    @cached_property
    def _patients(self) -> pd.DataFrame:
        return self._frame(self._patient_rows)

    def _slides(self) -> pd.DataFrame:
        slides, breakdown = self.study.slides, self.study.breakdown
        frame = pd.DataFrame(
            [(s.slide_id, s.patient_id, s.cohort, s.split, getattr(s, breakdown)) for s in slides],
            columns=["slide_id", "patient_id", "cohort", "split", "site"],
        )
        known = {row: s.outcome for row, s in enumerate(slides) if s.outcome is not None}
        outcomes = self.task.decode(self.task.encode(list(known.values())))
        frame = frame.join(pd.DataFrame(outcomes, index=list(known)))
        frame["split"] = frame["split"].where(frame.index.isin(known), "unlabelled")
        return frame.assign(is_excluded=frame["slide_id"].isin(self.quality.excluded))

    def labelled(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows[self.task.outcome_columns[0]].notna()]

    def _within(self, rows: pd.DataFrame, scope: Scope) -> pd.DataFrame:
        inside = rows["split"] == scope.split
        if scope.group in self.cohorts:  # Any other name pools the cohorts.
            inside &= rows["cohort"] == scope.group
        return self.labelled(rows[inside])

    def scored(self, scope: Scope) -> pd.DataFrame:
        """Return the lead model's predictions of a scope's labelled slides."""
        return self._within(self.predictions, scope)

    def cases(self, scope: Scope) -> pd.DataFrame:
        """Like `scored`, at the report's level. With sites held out there are only slides' rows."""
        by_patient = self.level == "patient" and scope.split != "val-sites"
        return self._within(self._patients if by_patient else self.predictions, scope)

    def metrics(
        self, scope: Scope, level: str | None = None, model: Model | None = None
    ) -> dict[str, Estimate]:
        return self._metrics.get((model or self.lead, scope, level or self.level), {})

    def score(self, scope: Scope | None, model: Model | None = None) -> Estimate | None:
        """Return the task's headline metric."""
        return self.metrics(scope, model=model).get(self.task.metric) if scope else None

    def may_be_chance(self, scope: Scope, model: Model | None = None) -> bool:
        if (score := self.score(scope, model)) is None:
            return False
        # Out of fold the p-value is the stricter: it allows for the folds' training on each other.
        lowest = score.low if score.has_interval else score.value
        return score.p >= ALPHA or lowest <= self.task.chance

    def largest(self, split: str) -> Scope | None:
        """Return the largest scope of a split that has a score. Out of fold, it has all cases."""
        return next((s for s in self.scopes if s.split == split and self.score(s)), None)

    @property
    def tests(self) -> list[Scope]:
        return [scope for scope in self.scopes if scope.split == "test"]

    @property
    def headline(self) -> Scope | None:
        return self.largest("test") or self.largest("val")

    def headline_text(self) -> str | None:
        if not (scope := self.headline) or not (score := self.score(scope)):
            return None
        interval = "95% interval " * score.has_interval + score.interval
        where = f"{self.name(scope)}, {size(self.scored(scope))}"
        return f"{self.metric_name} {score.figure} ({interval}). {where}; model {self.lead}."

    @property
    def for_choosing(self) -> Scope | None:
        """Where models are ranked: out of fold, with sites held out if site tells the outcome."""
        return self.largest("val-sites") or self.largest("val")

    @property
    def compared(self) -> list[Scope]:
        """Where models and subgroups are set side by side: each split's largest, then tests."""
        largest = filter(None, map(self.largest, ("val", "val-sites")))
        return [*largest, *filter(self.score, self.tests)][:MOST_COMPARED]

    @property
    def knows_patients(self) -> bool:
        return all(s.patient_is_known for s in self.quality.used if s.outcome is not None)

    def split_name(self, split: str) -> str:
        validation = "Cross-validation" if self.study.n_folds > 1 else "Validation"
        held_out = f"{self.study.held_out.title()}s held out"
        return {"test": "Test", "val": validation, "val-sites": held_out}[split]

    def name(self, scope: Scope) -> str:
        split = self.split_name(scope.split)
        if len(self.cohorts) == 1:
            return split
        return f"{split}: {scope.group if scope.group in self.cohorts else 'cohorts pooled'}"

    @cached_property
    def covariates(self) -> list[str]:
        """The saved model's own, if there is a clinical model among the results."""
        has_results = any(model == CLINICAL for model, *_ in self._metrics)
        clinical = load_clinical(self.results.model(*self.lead)) if has_results else None
        return list(clinical.columns) if clinical else []

    @property
    def has_refit(self) -> bool:
        return not self.is_external and (self.results.model(*self.lead) / REFIT_FOLDER).is_dir()

    @cached_property
    def calibration(self) -> Calibration:
        return load_calibration(read_json(self.results.model(*self.lead) / "model.json"))


def n_patients(rows: pd.DataFrame) -> int:
    return rows["patient_id"].nunique()


def size(slides: pd.DataFrame) -> str:
    return f"{counted(len(slides), 'slide')} of {counted(n_patients(slides), 'patient')}"


def is_demo(config: Config, results: Results) -> bool:
    """Whether the slides are the drawn ones, which the demo keeps among its results."""
    root = results.study_root
    return root.name == "demo" and all(sheet.is_relative_to(root) for sheet in config.samples)
