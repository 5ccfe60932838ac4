"""Choosing the epoch, with no optimism for the slides that it is chosen on.

The saved weights are those of the epoch with the least loss on all validation slides. But each
half of those slides is reported at the epoch that the other half would have chosen. The same
goes for the share of a branch: a second model, fitted with no steps, that is mixed in.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int64

from hemil.config import AggregatorSettings
from hemil.outcomes.classes.calibration import log_softmax
from hemil.outcomes.loss import Labels, Logits, Loss

SHARES = np.linspace(0, 1, 11)
# A network that ranks this far behind gets no share. Likelihood would give it one, merely to
# soften the branch's logits.
OUTCLASSED = 0.15
ALL = 2


class Mixing(NamedTuple):
    """How a kind of branch is mixed with the network."""

    log_prior: np.ndarray | float
    """Of each of `SHARES`."""
    trial_epochs: int
    deciding_share: float
    """Training ends after the trial if the branch then has this share."""


FOCAL = Mixing(0.0, 4, 0.85)


def ridge_mixing(loss: Loss) -> Mixing:
    """A mix beats either part, and a few validation patients say little of the share.

    A network learns classes about as well as the ridge does, and fainter outcomes less well.
    """
    likeliest = 0.5 if loss.has_classes else 0.75
    return Mixing(-(((SHARES - likeliest) / 0.2) ** 2) / 2, 8, 0.45)


def credible_mean(
    choices: Float[np.ndarray, "choice ..."],
    logits: Logits,
    labels: Labels,
    loss: Loss,
    log_prior: np.ndarray | float = 0.0,
) -> Float[np.ndarray, "..."]:
    """Return the choices' mean, weighed by likelihood. Few slides leave it near the middle."""
    log_likelihood = -labels.weights.sum() * loss.validation(logits, labels)
    return np.exp(log_softmax(log_likelihood + log_prior)) @ choices


class Vote(NamedTuple):
    """What some validation slides make of one epoch."""

    share: float
    logits: Logits
    """Of all slides, at that share."""
    loss: float
    ranking: float | None


@dataclass
class Selection:
    """Which epochs a fold's validation slides choose. Epochs count from 0 here."""

    settings: AggregatorSettings
    loss: Loss
    labels: Labels
    halves: Int64[np.ndarray, " slide"]
    """0 or 1 for each slide."""
    branch: Logits | None = None
    fixed: tuple[int, float] | None = None
    """The number of epochs and the share, where the slides are to have no say."""
    mixing: Mixing = FOCAL
    logits: list[Logits] = field(default_factory=list)
    """The network's, for each epoch so far."""
    votes: list[list[Vote]] = field(default_factory=list)
    """For each epoch: of the slides outside half 0, outside half 1, and `ALL`."""

    def add(self, logits: Logits) -> None:
        self.logits.append(logits)
        self.votes.append([self._vote(logits, self.halves != half) for half in (0, 1, ALL)])

    def _vote(self, logits: Logits, voters: np.ndarray) -> Vote:
        labels, share = self.labels[voters], 0.0
        if self.branch is not None:
            share = self._share(logits[voters], self.branch[voters], labels)
            logits = logits + share * (self.branch - logits)
        loss = float(self.loss.validation(logits[voters], labels)) if voters.any() else np.nan
        return Vote(share, logits, loss, self.loss.ranking(logits[voters], labels))

    def _share(self, own: Logits, branch: Logits, labels: Labels) -> float:
        if self.fixed:
            return self.fixed[1]
        own_rank, branch_rank = (self.loss.ranking(logits, labels) for logits in (own, branch))
        if own_rank is None or branch_rank is None:
            return 0.5
        if own_rank < branch_rank - OUTCLASSED:
            return 1.0
        mixes = own + SHARES[:, None, None] * (branch - own)
        return float(credible_mean(SHARES, mixes, labels, self.loss, self.mixing.log_prior))

    def _choose(self, voters: int) -> tuple[int, bool]:
        """Return the best epoch, and whether these slides alone would have stopped training."""
        votes, first = [epoch[voters] for epoch in self.votes], self.settings.warmup_epochs
        if self.fixed:
            return len(votes) - 1, len(votes) >= self.fixed[0]
        trial = max(self.mixing.trial_epochs, self.settings.min_epochs)
        is_tried = self.settings.patience and len(votes) >= trial
        if is_tried and votes[trial - 1].share >= self.mixing.deciding_share:
            return trial - 1, True
        # Slides of one outcome would choose the epoch that is most biased towards it.
        if len(votes) <= first or votes[0].ranking is None:
            return len(votes) - 1, False
        best, patience = first, self.settings.patience or np.inf
        for epoch, vote in enumerate(votes[first:], first):
            if vote.loss < votes[best].loss:
                best = epoch
            if epoch - best >= patience and epoch + 1 >= self.settings.min_epochs:
                return best, True
        return best, False

    @property
    def chosen(self) -> int:
        return self._choose(ALL)[0]

    @property
    def is_done(self) -> bool:
        stopped = all(self._choose(voters)[1] for voters in (0, 1, ALL))
        return stopped or len(self.votes) >= self.settings.epochs

    def held_out(self) -> Logits:
        """Return each slide's logits at an epoch and share that its own label had no say in."""
        both = [self.votes[self._choose(half)[0]][half].logits for half in (0, 1)]
        return np.stack(both)[self.halves, np.arange(len(self.halves))]
