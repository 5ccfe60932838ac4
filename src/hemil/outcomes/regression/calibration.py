"""From an output to a value and its conformal interval."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hemil.outcomes.patients import Ids, conformal_floor, patient_means, patient_weights
from hemil.outcomes.task import Calibration, Columns, Outputs, Scores, Task

# Above zero, so that a model that does worse than chance is flattened and never turned over.
MIN_CORRELATION = 0.01


@dataclass(frozen=True)
class ValueCalibration(Calibration):
    """predicted = slope * output + offset, by least squares."""

    slope: float
    offset: float
    least: float | None
    """0 if no training value was negative: then no prediction is."""
    margin: float | None = None
    """Half the interval's width. `None` if too few patients were there to promise the coverage."""

    @classmethod
    def fit(
        cls,
        task: Task,
        outputs: Outputs,
        y: np.ndarray,
        patient_ids: Ids,
        coverage: float,
        *_settings: object,
    ) -> Self:
        x, weights = patient_means(outputs[:, 0], patient_ids), patient_weights(patient_ids)
        (xx, xy), (_, yy) = np.cov(x, y, aweights=weights, ddof=0)
        slope = float(max(xy, MIN_CORRELATION * np.sqrt(xx * yy)) / xx) if np.ptp(x) else 0.0
        offset = float(np.average(y - slope * x, weights=weights))
        line = cls(task, slope, offset, 0.0 if y.min() >= 0 else None)
        floor = conformal_floor(-abs(y - line.scores(outputs)[:, 0]), patient_ids, coverage)
        return line if floor is None else replace(line, margin=-floor)

    def scores(self, outputs: Outputs) -> Scores:
        return np.clip(self.slope * np.asarray(outputs, np.float64) + self.offset, self.least, None)

    def calls(self, scores: Scores) -> Columns:
        value, margin = scores[:, 0], np.nan if self.margin is None else self.margin
        return {"low": np.clip(value - margin, self.least, None), "high": value + margin}

    def describe(self) -> str:
        if self.margin is None:
            return "too few training patients for an interval"
        return f"within {self.margin:.8g} of predicted"

    def disagree(self, fold_scores: Scores) -> bool:
        return self.margin is not None and bool(np.ptp(fold_scores) > self.margin)
