"""A measured value: a score, a fraction, an expression level."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hemil.outcomes.patients import Ids
from hemil.outcomes.regression.calibration import ValueCalibration
from hemil.outcomes.task import Outputs, Task


class Regression(Task):
    """`y`, the one output and the one score are all in the column's own unit."""

    kind: str = "regression"
    column: str | None = None
    """The sheet's column, where it is not the name."""
    unit: str | None = None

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

    def calibrate(
        self,
        outputs: Outputs,
        y: np.ndarray,
        patient_ids: Ids,
        *,
        coverage: float = 0.9,
        call: str | None = None,
    ) -> ValueCalibration:
        return ValueCalibration.fit(self, outputs, y, patient_ids, coverage)

    def load_calibration(self, saved: dict[str, Any]) -> ValueCalibration:
        return ValueCalibration(self, **saved["calibration"])
