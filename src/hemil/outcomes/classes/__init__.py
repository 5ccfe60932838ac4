"""Classes with no order: a subtype, a mutation, tumour or not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hemil.outcomes.classes.calibration import ClassCalibration
from hemil.outcomes.classes.logistic import fit_logistic
from hemil.outcomes.classes.metrics import OF_SETS, OVERALL, PER_CLASS, ClassMetrics
from hemil.outcomes.predictions import Predictions
from hemil.outcomes.task import Calibration, Columns, Outputs, Scores, Task


class Classes(Task):
    """`y` numbers the classes in their order here. Outputs are logits, scores probabilities."""

    kind: str = "classes"
    column: str | None = None
    """The sheet's column, where it is not the name."""
    classes: list[str]
    positive: str | None = None
    """The positive one of two classes; `None` beyond two."""
    sensitivity: float | None = None
    """What the threshold is chosen to reach."""

    calibration_type = ClassCalibration
    metric = "auc"
    chance = 0.5
    text_columns = ("predicted", "set")
    has_lesions = True

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    @property
    def score_columns(self) -> list[str]:
        return [f"p_{name}" for name in self.classes]

    @property
    def prediction_columns(self) -> list[str]:
        return [
            "predicted",
            *self.score_columns,
            "set",
            *["threshold"] * (self.positive is not None),
        ]

    def encode(self, outcomes: Sequence[Any]) -> np.ndarray:
        number = {name: index for index, name in enumerate(self.classes)}
        return np.array([number[name] for name in outcomes], np.int64)

    def decode(self, y: np.ndarray) -> Columns:
        return {"label": np.array(self.classes)[y]}

    def fit_linear(self, x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
        weights, bias = fit_logistic(x, y, len(self.classes), penalty)
        return np.vstack([weights.T, bias], dtype=float)

    def link(self, scores: Scores) -> Outputs:
        return np.log(scores.clip(1e-12))

    def log_likelihood(self, scores: Scores, y: np.ndarray) -> float:
        return float(self.link(scores)[np.arange(len(y)), y].sum())

    @property
    def metric_names(self) -> list[str]:
        per_class = [f"{metric}_{name}" for name in self.classes for metric in PER_CLASS]
        of_sets = [*OF_SETS, *(f"coverage_{name}" for name in self.classes)]
        return [*OVERALL, *(per_class if self.positive is None else ["ppv", "npv"]), *of_sets]

    def metrics(self, cases: Predictions) -> ClassMetrics:
        return ClassMetrics(self, cases)

    def lacking(self, y: np.ndarray) -> list[str]:
        return [f"no '{name}' cases" for index, name in enumerate(self.classes) if index not in y]

    def by_patient(
        self, slides: Predictions, calibration: Calibration, mixed: bool
    ) -> tuple[Predictions, str]:
        """Of two mixed classes, the patient has the highest slide's probability and its calls."""
        if not mixed or (positive := self.positive_index) is None:
            return super().by_patient(slides, calibration, mixed)
        own = slides.take(np.argsort(-slides.scores[:, positive], kind="stable")).of_patients()
        y = np.where(own.highest(own.slides.y == positive), positive, 1 - positive)
        calls = {name: own.first(column) for name, column in own.slides.calls.items()}
        patients = Predictions(own.ids, own.ids, y, own.first(own.slides.scores), calls)
        return patients, "a patient is positive if any slide is"
