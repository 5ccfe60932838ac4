"""Choosing the epoch, without flattering the slides that it is chosen on.

The saved weights are those of the epoch with the least loss on all validation slides. But each
half of those slides is reported at the epoch that the other half would have chosen. The same
goes for the share of a focal branch.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int64

from hemil.config import AggregatorSettings
from hemil.outcomes.classes.calibration import log_softmax

FOCAL_SHARES = np.linspace(0, 1, 11)
# Logits this far behind in AUC get no share. Likelihood would give them one, merely to soften
# the focal branch's.
OUTCLASSED = 0.15
# Training ends after this many epochs if the focal branch then still has this share.
TRIAL_EPOCHS, DECIDING_SHARE = 4, 0.85
ALL = slice(None)


def balanced_loss(
    logits: Float[np.ndarray, "slide class"], labels: Int64[np.ndarray, " slide"]
) -> float:
    """Return the cross-entropy in which every class that is present counts the same."""
    losses = -log_softmax(logits)[np.arange(len(labels)), labels]
    return float(np.mean([losses[labels == label].mean() for label in np.unique(labels)]))


def auc(scores: Float[np.ndarray, " slide"], is_own: Bool[np.ndarray, " slide"]) -> float:
    own, others = scores[is_own], np.sort(scores[~is_own])
    beaten = others.searchsorted(own, "left") + others.searchsorted(own, "right")
    return float(beaten.mean() / 2 / len(others))


def macro_auc(
    logits: Float[np.ndarray, "slide class"], labels: Int64[np.ndarray, " slide"]
) -> float | None:
    """Return the mean one-against-rest AUC, for the training curves."""
    if len(present := np.unique(labels)) < 2:
        return None
    scores = log_softmax(logits)
    return float(np.mean([auc(scores[:, label], labels == label) for label in present]))


def credible_mean(
    choices: Float[np.ndarray, "choice ..."],
    logits: Float[np.ndarray, "choice slide class"],
    labels: Int64[np.ndarray, " slide"],
) -> Float[np.ndarray, "..."]:
    """Return the choices' mean, weighed by likelihood. Few slides leave it near the middle."""
    losses = np.array([balanced_loss(own, labels) for own in logits])
    return np.exp(log_softmax(-len(labels) * losses)) @ choices


@dataclass(frozen=True)
class Selection:
    """Which epochs a fold's validation slides choose. Epochs count from 0 here."""

    settings: AggregatorSettings
    labels: Int64[np.ndarray, " slide"]
    halves: Int64[np.ndarray, " slide"]
    """0 or 1 for each slide."""
    focal: Float[np.ndarray, "slide class"] | None = None
    """The logits of a focal branch, which each epoch's are mixed with."""

    def mixed(
        self, outputs: Float[np.ndarray, "slide class"], voters: np.ndarray | slice = ALL
    ) -> tuple[Float[np.ndarray, "slide class"], float]:
        """Return all slides' logits at the focal share that the voters choose, and that share."""
        if self.focal is None:
            return outputs, 0.0
        labels = self.labels[voters]
        graph_auc, focal_auc = (macro_auc(own[voters], labels) for own in (outputs, self.focal))
        if graph_auc is None or focal_auc is None:
            share = 0.5
        elif graph_auc < focal_auc - OUTCLASSED:
            share = 1.0
        else:
            mixes = outputs + FOCAL_SHARES[:, None, None] * (self.focal - outputs)
            share = float(credible_mean(FOCAL_SHARES, mixes[:, voters], labels))
        return outputs + share * (self.focal - outputs), share

    def _choose(self, logits: np.ndarray, voters: np.ndarray) -> tuple[int, bool]:
        """Return the best epoch, and whether these slides alone would have stopped training."""
        labels = self.labels[voters]
        first = self.settings.warmup_epochs
        tried = len(logits) >= TRIAL_EPOCHS
        if tried and self.mixed(logits[TRIAL_EPOCHS - 1], voters)[1] >= DECIDING_SHARE:
            return TRIAL_EPOCHS - 1, True
        # Slides of one class would choose the epoch that is most biased towards it.
        if len(np.unique(labels)) < 2 or len(logits) <= first:
            return len(logits) - 1, False
        best, least, patience = first, np.inf, self.settings.patience or np.inf
        for epoch, outputs in enumerate(logits[first:], first):
            if (loss := balanced_loss(self.mixed(outputs, voters)[0][voters], labels)) < least:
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
        """Return each slide's logits at an epoch and share that its own label had no say in."""
        others = (self.halves != half for half in (0, 1))
        both = [self.mixed(logits[self._choose(logits, some)[0]], some)[0] for some in others]
        return np.stack(both)[self.halves, np.arange(len(self.halves))]
