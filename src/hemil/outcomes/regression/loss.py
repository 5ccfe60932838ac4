"""Squared error on normal scores."""

from statistics import NormalDist
from typing import Any

import numpy as np

from hemil.outcomes.loss import Labels, Logits, ScoreLoss, score_of
from hemil.outcomes.task import Outputs, Task

N_KNOTS = 33
# The readout goes on in a straight line to this many deviations beyond the training values.
FAR = 100.0
QUARTILES = (-0.674, 0.0, 0.674)


class TaskLoss(ScoreLoss):
    """A value is learnt as the normal quantile of its rank, and read out in its own unit.

    Biomarkers are often skewed, and a few extreme patients would otherwise decide the model.
    """

    metric = "spearman"
    title = "the squared error of the outcome's normal score"

    def __init__(self, task: Task, y: np.ndarray, weights: np.ndarray) -> None:
        values, places = np.unique(y, return_inverse=True)
        shares = np.bincount(places, weights) / weights.sum()
        kept = np.unique(np.linspace(0, len(values) - 1, N_KNOTS).round().astype(int))
        scores = [NormalDist().inv_cdf(rank) for rank in (shares.cumsum() - shares / 2)[kept]]
        self.readout = {"scores": scores, "values": values[kept].tolist()}

    def label(self, y: np.ndarray) -> np.ndarray:
        return np.interp(y, self.readout["values"], self.readout["scores"]).astype(np.float32)

    @staticmethod
    def outputs(task: Any, readout: Any, logits: Logits) -> Outputs:
        scores, values = readout["scores"], readout["values"]
        reach = FAR * np.ptp(values) / (np.ptp(scores) or 1)
        scores = [scores[0] - FAR, *scores, scores[-1] + FAR]
        values = [values[0] - reach, *values, values[-1] + reach]
        return np.interp(score_of(logits), scores, values)[..., None]

    @staticmethod
    def losses(logits: Any, label: Any) -> Any:
        return (score_of(logits) - label) ** 2 / 2

    def ranking(self, logits: Logits, labels: Labels) -> float | None:
        from scipy.stats import rankdata  # Slow to import, and only training needs it.

        if not (len(labels) and np.ptp(labels.values)):
            return None
        ranks = rankdata([score_of(logits), labels.values], axis=1)
        return float(np.corrcoef(ranks)[0, 1]) if np.ptp(ranks[0]) else 0.0

    def strata(self, labels: Labels) -> np.ndarray:
        return np.digitize(labels.values, QUARTILES)

    def quadratic(self, labels: Labels) -> tuple[Logits, np.ndarray]:
        return np.outer(labels.values, [-0.5, 0.5]), labels.weights
