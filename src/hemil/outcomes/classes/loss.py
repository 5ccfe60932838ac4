"""Cross-entropy, in which every class counts the same."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from hemil.outcomes.classes import Classes
from hemil.outcomes.classes.calibration import log_softmax
from hemil.outcomes.loss import Labels, Logits, Loss
from hemil.outcomes.task import Outputs


def auc(scores: Float[np.ndarray, " slide"], is_own: Bool[np.ndarray, " slide"]) -> float:
    own, others = scores[is_own], np.sort(scores[~is_own])
    beaten = others.searchsorted(own, "left") + others.searchsorted(own, "right")
    return float(beaten.mean() / 2 / len(others))


def balanced(labels: Labels) -> Float[np.ndarray, " slide"]:
    """Return weights that sum to 1, and to the same for each class that is present."""
    shares = labels.weights / np.bincount(labels.values, labels.weights)[labels.values]
    return shares / shares.sum()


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
    def criterion(logits: Any, label: Any) -> Any:
        from torch.nn.functional import cross_entropy  # Joining the folds needs no torch.

        return cross_entropy(logits, label.expand(logits.shape[:-1]))

    def validation(self, logits: Logits, labels: Labels) -> Float[np.ndarray, "*choice"]:
        return -log_softmax(logits)[..., np.arange(len(labels)), labels.values] @ balanced(labels)

    def ranking(self, logits: Logits, labels: Labels) -> float | None:
        """Return the mean one-against-rest AUC."""
        if len(present := np.unique(labels.values)) < 2:
            return None
        scores = log_softmax(logits)
        return float(np.mean([auc(scores[:, label], labels.values == label) for label in present]))

    def strata(self, labels: Labels) -> np.ndarray:
        return labels.values

    def quadratic(self, labels: Labels) -> tuple[Logits, np.ndarray]:
        return self.n_logits * np.eye(self.n_logits)[labels.values] - 1, balanced(labels)
