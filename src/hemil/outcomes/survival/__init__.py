"""Time to an event, right-censored."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hemil.outcomes.predictions import Predictions
from hemil.outcomes.survival.calibration import RiskCalibration
from hemil.outcomes.survival.estimators import fit_cox, partial_likelihood
from hemil.outcomes.survival.metrics import RiskMetrics
from hemil.outcomes.task import Columns, Scores, Task


class Survival(Task):
    """`y` has a time and an event, 1 or 0, a row. The one output is a log relative hazard."""

    kind: str = "survival"
    time: str = "time"
    event: str = "event"
    """The sheet's two columns."""
    censored: str | None = None
    """`event` again, where that column is 0 after an event."""
    unit: str | None = None
    magnitude: float | None = None
    """How large the training patients' times get, by which another unit shows."""
    horizons: list[float]
    """The times at which survival is predicted, in rising order."""

    calibration_type = RiskCalibration
    metric = "c_index"
    chance = 0.5
    outcome_columns = ("time", "event")
    text_columns = ("risk_group",)

    @property
    def horizon_names(self) -> list[str]:
        return [f"{horizon:.8g}" for horizon in self.horizons]

    @property
    def survival_columns(self) -> list[str]:
        return [f"survival_{name}" for name in self.horizon_names]

    @property
    def score_columns(self) -> list[str]:
        return ["risk"]

    @property
    def prediction_columns(self) -> list[str]:
        return ["risk", "risk_group", *self.survival_columns]

    def encode(self, outcomes: Sequence[Any]) -> np.ndarray:
        return np.array(outcomes, np.float64).reshape(-1, 2)

    def decode(self, y: np.ndarray) -> Columns:
        return {"time": y[:, 0], "event": y[:, 1].astype(int)}

    def fit_linear(self, x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
        weights = fit_cox(x, y, penalty).coefficients
        return np.r_[weights, -x.mean(0) @ weights][:, None]

    def log_likelihood(self, scores: Scores, y: np.ndarray) -> float:
        return partial_likelihood(scores[:, 0], y)

    @property
    def metric_names(self) -> list[str]:
        briers = ["integrated_brier", *(f"brier_{name}" for name in self.horizon_names)]
        return ["c_index", "c_index_ipcw", *briers, "hazard_ratio", "hazard_ratio_per_sd"]

    def metrics(self, cases: Predictions) -> RiskMetrics:
        return RiskMetrics(self, cases)

    def lacking(self, y: np.ndarray) -> list[str]:
        pairs = zip(self.horizons, self.horizon_names, strict=True)
        unseen = [f"nobody is followed beyond {name}" for at, name in pairs if all(y[:, 0] <= at)]
        return unseen[:1] if y[:, 1].any() else ["no events", *unseen[:1]]
