"""A measured value: a score, a fraction, an expression level."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hemil.outcomes.predictions import Predictions
from hemil.outcomes.regression.calibration import ValueCalibration
from hemil.outcomes.regression.metrics import METRICS, ValueMetrics
from hemil.outcomes.task import Calibration, Scores, Task


def fit_ridge(x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    """Return one column: the least-squares weights, then the intercept."""
    centred = x - x.mean(0)
    weights = np.linalg.solve(centred.T @ centred + penalty * np.eye(x.shape[1]), centred.T @ y)
    return np.r_[weights, y.mean() - x.mean(0) @ weights][:, None]


class Regression(Task):
    """`y`, the one output and the one score are all in the column's own unit."""

    kind: str = "regression"
    column: str | None = None
    """The sheet's column, where it is not the name."""
    unit: str | None = None
    magnitude: float | None = None
    """How large the training patients' values get, by which another unit shows."""

    calibration_type = ValueCalibration
    metric = "spearman"
    chance = 0.0

    @property
    def score_columns(self) -> list[str]:
        return ["predicted"]

    @property
    def prediction_columns(self) -> list[str]:
        return ["predicted", "low", "high"]

    def encode(self, outcomes: Sequence[Any]) -> np.ndarray:
        return np.array(outcomes, np.float64)

    def fit_linear(self, x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
        return fit_ridge(x, y, penalty)

    def log_likelihood(self, scores: Scores, y: np.ndarray) -> float:
        """Of normal errors, less a constant."""
        return float(-len(y) / 2 * np.log(np.mean((y - scores[:, 0]) ** 2).clip(1e-300)))

    @property
    def metric_names(self) -> list[str]:
        return list(METRICS)

    def metrics(self, cases: Predictions) -> ValueMetrics:
        return ValueMetrics(cases)

    def by_patient(
        self, slides: Predictions, calibration: Calibration, mixed: bool
    ) -> tuple[Predictions, str]:
        own = slides.of_patients()
        patients = own.merge(own.mean(own.slides.y), own.mean(own.slides.scores), calibration)
        return patients, "a patient has the mean value of their slides" if mixed else ""
