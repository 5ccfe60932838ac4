"""The likelihood of proportional hazards, one patient at a time."""

from typing import Any

import numpy as np

from hemil.outcomes.loss import Labels, Logits, ScoreLoss, score_of
from hemil.outcomes.survival.estimators import Times, baseline_hazard
from hemil.outcomes.survival.metrics import c_index
from hemil.outcomes.task import Outputs, Task

# Beyond this log hazard ratio the loss grows in a straight line, so that no step overflows.
STRAIGHT_FROM = 4.0
LEAST_HAZARD = 1e-6


class TaskLoss(ScoreLoss):
    """loss = H(time) exp(score) - event * score, with H the training patients' cumulative hazard.

    Cox's partial likelihood compares a patient with all who are still at risk, and so needs them
    in one batch. With Nelson and Aalen's H held fixed, one bag is enough, and a score of 0 is the
    average training patient in every fold. A label is H(time) and the event.
    """

    metric = "c_index"
    title = "a proportional hazards likelihood on the Nelson-Aalen baseline"
    readout = None
    has_known_noise = True

    def __init__(self, task: Task, y: Times, weights: np.ndarray) -> None:
        self._y, self._weights = y, weights

    def label(self, y: Times) -> np.ndarray:
        weighted = np.c_[self._y[:, 0], self._y[:, 1] * self._weights]
        expected = baseline_hazard(np.log(self._weights), weighted, y[:, 0])
        return np.c_[expected, y[:, 1]].astype(np.float32)

    @staticmethod
    def outputs(task: Task, readout: None, logits: Logits) -> Outputs:
        return score_of(logits)[..., None]

    @staticmethod
    def losses(logits: Any, label: Any) -> Any:
        score = score_of(logits)
        capped = score.clip(max=STRAIGHT_FROM)
        return label[..., 0] * np.e**capped * (1 + score - capped) - label[..., 1] * score

    def ranking(self, logits: Logits, labels: Labels) -> float | None:
        """Return Harrell's c-index. H orders the patients as their times do."""
        return c_index(labels.values, score_of(logits)) if len(labels) else None

    def strata(self, labels: Labels) -> np.ndarray:
        return labels.values[:, 1].astype(np.int64)

    def quadratic(self, labels: Labels) -> tuple[Logits, np.ndarray]:
        """Newton's step from a score of 0."""
        expected, observed = labels.values.T
        expected = expected + LEAST_HAZARD
        return np.outer(observed / expected - 1, [-0.5, 0.5]), expected * labels.weights
