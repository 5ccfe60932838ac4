"""From an output to a risk, a risk group, and the chance of surviving each horizon."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from hemil.outcomes.patients import Ids, patient_means
from hemil.outcomes.survival.estimators import Times, baseline_hazard, fit_cox
from hemil.outcomes.task import Calibration, Columns, Outputs, Scores

if TYPE_CHECKING:
    from hemil.outcomes.survival import Survival

# The least spread of the risks. Above zero, so that a model that does worse than chance is
# flattened and never turned over.
MIN_SPREAD = 0.01
# Folds on both sides of the cut disagree if their hazards are this many times apart.
DISAGREEMENT = 3.0


@dataclass(frozen=True)
class RiskCalibration(Calibration):
    """risk = slope * output + offset: the log hazard ratio against the mean training patient."""

    task: "Survival"
    slope: float
    offset: float
    cut: float
    """The training patients' median risk. The group above it is `high`."""
    hazards: list[float | None]
    """The cumulative hazard of risk 0 at each horizon; `None` beyond the longest follow-up."""

    @classmethod
    def fit(
        cls, task: "Survival", outputs: Outputs, y: Times, patient_ids: Ids, *_settings: object
    ) -> Self:
        _, once = np.unique(patient_ids, return_index=True)
        x, y = patient_means(outputs[:, 0], patient_ids)[once], y[once]
        spread = float(x.std()) if np.ptp(x) else 1.0
        # The penalty keeps the slope finite where a few events are ranked perfectly.
        fitted = fit_cox(x[:, None] / spread, y, penalty=1.0).coefficients.item()
        slope = max(fitted, MIN_SPREAD) / spread
        offset = -slope * float(x.mean())
        risk = slope * x + offset
        hazards = baseline_hazard(risk, y, np.array(task.horizons)).tolist()
        pairs = zip(task.horizons, hazards, strict=True)
        known = [hazard if horizon <= y[:, 0].max() else None for horizon, hazard in pairs]
        return cls(task, slope, offset, float(np.median(risk)), known)

    def scores(self, outputs: Outputs) -> Scores:
        return self.slope * np.asarray(outputs, np.float64) + self.offset

    def calls(self, scores: Scores) -> Columns:
        survival = np.exp(-np.exp(scores.clip(max=50)) * np.array(self.hazards, float))
        groups = {"risk_group": np.where(scores[:, 0] > self.cut, "high", "low")}
        return groups | dict(zip(self.task.survival_columns, survival.T, strict=True))

    def describe(self) -> str:
        return f"high if risk > {self.cut:.8g}"

    def disagree(self, fold_scores: Scores) -> bool:
        straddle = fold_scores.min() <= self.cut < fold_scores.max()
        return bool(straddle and np.ptp(fold_scores) > np.log(DISAGREEMENT))
