"""Cross-entropy, in which every class counts the same."""

from typing import Any

import numpy as np
from jaxtyping import Float

from hemil.outcomes.classes import Classes
from hemil.outcomes.classes.calibration import log_softmax
from hemil.outcomes.loss import Labels, Logits, Loss
from hemil.outcomes.ranking import auc
from hemil.outcomes.task import Outputs


class TaskLoss(Loss):
    """The positive class has the last logit: it is the one that MIL-Score searches a slide for."""

    has_classes = True
    metric = "auc"
    title = "cross-entropy"

    def __init__(self, task: Classes, y: np.ndarray, weights: np.ndarray) -> None:
        self.readout = sorted(task.classes, key=lambda name: name == task.positive)
        self.n_logits = len(task.classes)
        self._places = np.array([self.readout.index(name) for name in task.classes])

    def label(self, y: np.ndarray) -> np.ndarray:
        return self._places[y]

    @staticmethod
    def outputs(task: Classes, readout: list[str], logits: Logits) -> Outputs:
        return logits[..., [readout.index(name) for name in task.classes]]

    @staticmethod
    def losses(logits: Any, label: Any) -> Any:
        from torch.nn.functional import cross_entropy  # Joining the folds needs no torch.

        return cross_entropy(logits, label.expand(logits.shape[:-1]), reduction="none")

    def shares(self, labels: Labels) -> Float[np.ndarray, " slide"]:
        shares = labels.weights / np.bincount(labels.values, labels.weights)[labels.values]
        return shares / shares.sum()

    def validation(self, logits: Logits, labels: Labels) -> Float[np.ndarray, "*choice"]:
        losses = -log_softmax(logits)[..., np.arange(len(labels)), labels.values]
        return losses @ self.shares(labels)

    def ranking(self, logits: Logits, labels: Labels) -> float | None:
        """Return the mean one-against-rest AUC."""
        if len(present := np.unique(labels.values)) < 2:
            return None
        scores = log_softmax(logits)
        return float(np.mean([auc(labels.values == label, scores[:, label]) for label in present]))

    def strata(self, labels: Labels) -> np.ndarray:
        return labels.values

    def quadratic(self, labels: Labels) -> tuple[Logits, np.ndarray]:
        is_own = np.eye(self.n_logits)[labels.values]
        return is_own / np.average(is_own, 0, labels.weights).clip(1e-6), labels.weights
