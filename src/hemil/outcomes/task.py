"""What every kind of target provides.

A network gives raw `outputs`. A calibration, fitted on out-of-fold outputs, makes them `scores`:
probabilities, a value or a risk. The `calls` follow from the scores: a class, a set, an interval.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from hemil.outcomes.metrics import Metrics
    from hemil.outcomes.predictions import Predictions

Outcome: TypeAlias = str | float | tuple[float, bool]
"""What is known of one case: a class, a value, or a time and whether it ended in the event."""
Outputs: TypeAlias = Float[np.ndarray, "case output"]
Scores: TypeAlias = Float[np.ndarray, "case score"]
Columns: TypeAlias = dict[str, np.ndarray]


class Task(BaseModel, ABC):
    """One target, as the sheets and the config fix it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    kind: str

    calibration_type: ClassVar[type["Calibration"]]
    metric: ClassVar[str]
    """The headline metric, by which models are compared. Higher is better."""
    chance: ClassVar[float]
    """Its value for predictions that know nothing."""
    outcome_columns: ClassVar[tuple[str, ...]] = ("label",)
    text_columns: ClassVar[tuple[str, ...]] = ()
    """Those of the `prediction_columns` that are no numbers."""
    has_lesions: ClassVar[bool] = False
    """Whether heatmaps can be scored against outlines."""

    @property
    @abstractmethod
    def score_columns(self) -> list[str]:
        """The columns that hold the scores; a network has one output for each."""

    @property
    @abstractmethod
    def prediction_columns(self) -> list[str]:
        """The columns of scores and calls, in the order of the tables."""

    @abstractmethod
    def encode(self, outcomes: Sequence[Any]) -> np.ndarray:
        """Return the outcomes as one array, `y`, with a row for each."""

    def decode(self, y: np.ndarray) -> Columns:
        """Return the `outcome_columns` of `y`."""
        return {"label": y}

    def calibrate(
        self,
        outputs: Outputs,
        y: np.ndarray,
        patient_ids: Sequence[str] | np.ndarray,
        *,
        coverage: float = 0.9,
        call: str | None = None,
    ) -> "Calibration":
        """Fit on out-of-fold outputs. `coverage` and `call` are as in the config's `evaluation`."""
        return self.calibration_type.fit(self, outputs, y, np.asarray(patient_ids), coverage, call)

    @abstractmethod
    def fit_linear(self, x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
        """Return ridge weights from `x` to outputs: a row for each feature, then the intercept."""

    def link(self, scores: Scores) -> Outputs:
        """Return outputs that stand for these scores, on a scale where two models' can be mixed."""
        return scores

    @abstractmethod
    def log_likelihood(self, scores: Scores, y: np.ndarray) -> float: ...

    @property
    @abstractmethod
    def metric_names(self) -> list[str]: ...

    @abstractmethod
    def metrics(self, cases: "Predictions") -> "Metrics": ...

    def lacking(self, y: np.ndarray) -> list[str]:
        """Say what these outcomes lack, for want of which some metrics are undefined."""
        return []

    def by_patient(
        self, slides: "Predictions", calibration: "Calibration", mixed: bool
    ) -> tuple["Predictions", str]:
        """Return each patient's mean scores, and a note on any other rule or on who is left out.

        `mixed` says whether any patient of the cohort has slides of different outcomes. One rule
        serves them all: one chosen by a patient's own outcomes would leak those into the scores.
        """
        own = slides.of_patients()
        patients = own.merge(own.first(own.slides.y), own.mean(own.slides.scores), calibration)
        patients = patients.take(own.agree(own.slides.y))
        n_lost = len(own.ids) - len(patients)
        note = f"{n_lost} left out: patients whose slides have different labels"
        return patients, note if n_lost else ""


@dataclass(frozen=True)
class Calibration(ABC):
    """All that is fitted on out-of-fold outputs and saved with a model."""

    task: Task

    @classmethod
    @abstractmethod
    def fit(
        cls,
        task: Any,
        outputs: Outputs,
        y: np.ndarray,
        patient_ids: np.ndarray,
        coverage: float,
        call: str | None,
    ) -> Self: ...

    @classmethod
    def from_json(cls, task: Any, saved: dict[str, Any]) -> Self:
        return cls(task, **saved["calibration"])

    @abstractmethod
    def scores(self, outputs: Outputs) -> Scores: ...

    @abstractmethod
    def calls(self, scores: Scores) -> Columns: ...

    @abstractmethod
    def describe(self) -> str:
        """Say how the call follows from the scores, so that a table's reader can repeat it."""

    @abstractmethod
    def disagree(self, fold_scores: Scores) -> bool:
        """Whether the folds differ on one case by enough to distrust their mean."""

    def columns(self, scores: Scores) -> Columns:
        """Return the task's `prediction_columns`."""
        found = dict(zip(self.task.score_columns, scores.T, strict=True)) | self.calls(scores)
        return {name: found[name] for name in self.task.prediction_columns}

    def row(self, scores: Float[np.ndarray, " score"]) -> dict[str, str | float]:
        """Return the `columns` of one case."""
        return {name: column.item() for name, column in self.columns(scores[None]).items()}

    def to_json(self) -> dict[str, Any]:
        """Return this calibration's entries in a `model.json`."""
        fitted = dict(vars(self))
        return {"task": fitted.pop("task").model_dump(mode="json"), "calibration": fitted}
