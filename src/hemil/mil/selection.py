"""Choosing the epoch, without flattering the slides that it is chosen on.

The saved weights are those of the epoch with the least loss on all validation slides. But each
half of those slides is reported at the epoch that the other half would have chosen.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int64

from hemil.config import AggregatorSettings
from hemil.mil.calibration import log_softmax


def balanced_loss(
    logits: Float[np.ndarray, "slide class"], labels: Int64[np.ndarray, " slide"]
) -> float:
    """Return the cross-entropy in which every class that is present counts the same."""
    losses = -log_softmax(logits)[np.arange(len(labels)), labels]
    return float(np.mean([losses[labels == label].mean() for label in np.unique(labels)]))


def macro_auc(
    logits: Float[np.ndarray, "slide class"], labels: Int64[np.ndarray, " slide"]
) -> float | None:
    """Return the mean one-against-rest AUC, for the training curves."""
    if len(present := np.unique(labels)) < 2:
        return None
    aucs = []
    for label, scores in zip(present, log_softmax(logits).T[present], strict=True):
        own, others = scores[labels == label], np.sort(scores[labels != label])
        beaten = others.searchsorted(own, "left") + others.searchsorted(own, "right")
        aucs.append(beaten.mean() / 2 / len(others))
    return float(np.mean(aucs))


@dataclass(frozen=True)
class Selection:
    """Which epochs a fold's validation slides choose. Epochs count from 0 here."""

    settings: AggregatorSettings
    labels: Int64[np.ndarray, " slide"]
    halves: Int64[np.ndarray, " slide"]
    """0 or 1 for each slide."""

    def _choose(self, logits: np.ndarray, voters: np.ndarray) -> tuple[int, bool]:
        """Return the best epoch, and whether these slides alone would have stopped training."""
        labels = self.labels[voters]
        first = self.settings.warmup_epochs
        # Slides of one class would choose the epoch that is most biased towards it.
        if len(np.unique(labels)) < 2 or len(logits) <= first:
            return len(logits) - 1, False
        best, least, patience = first, np.inf, self.settings.patience or np.inf
        for epoch, outputs in enumerate(logits[first:], first):
            if (loss := balanced_loss(outputs[voters], labels)) < least:
                best, least = epoch, loss
            if epoch - best >= patience and epoch + 1 >= self.settings.min_epochs:
                return best, True
        return best, False

    def chosen(self, logits: Float[np.ndarray, "epoch slide class"]) -> int:
        return self._choose(logits, self.halves >= 0)[0]

    def is_done(self, logits: Float[np.ndarray, "epoch slide class"]) -> bool:
        voters = (self.halves >= 0, self.halves == 0, self.halves == 1)
        stopped = all(self._choose(logits, some)[1] for some in voters)
        return stopped or len(logits) >= self.settings.epochs

    def held_out(
        self, logits: Float[np.ndarray, "epoch slide class"]
    ) -> Float[np.ndarray, "slide class"]:
        """Return each slide's logits at an epoch that its own label had no say in."""
        epochs = np.array([self._choose(logits, self.halves != half)[0] for half in (0, 1)])
        return logits[epochs[self.halves], np.arange(len(self.halves))]
