"""Classes in an order: grades and stages."""

import numpy as np

from hemil.outcomes.classes import Classes
from hemil.outcomes.ordinal.calibration import OrdinalCalibration
from hemil.outcomes.ordinal.metrics import OrdinalMetrics
from hemil.outcomes.predictions import Predictions
from hemil.outcomes.regression import fit_ridge


class Ordinal(Classes):
    """`classes` run from the lowest to the highest, and none is `positive`."""

    kind: str = "ordinal"

    calibration_type = OrdinalCalibration
    metric = "kappa"
    chance = 0.0
    has_lesions = False

    def fit_linear(self, x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
        """One direction, fitted to the ranks, raises the odds of each class over the one below."""
        return fit_ridge(x, y - y.mean(), penalty) * np.arange(len(self.classes))

    @property
    def metric_names(self) -> list[str]:
        return ["kappa", "mae", *super().metric_names]

    def metrics(self, cases: Predictions) -> OrdinalMetrics:
        return OrdinalMetrics(self, cases)
