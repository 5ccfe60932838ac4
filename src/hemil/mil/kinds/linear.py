"""The simplest baseline: a regularised linear model of a slide's mean feature."""

from functools import cache

import numpy as np
from jaxtyping import Float

from hemil.config.aggregators import AggregatorSettings
from hemil.mil.folds import partition
from hemil.mil.kinds import mean
from hemil.mil.ridge import fit_ridge
from hemil.outcomes.classes.logistic import fit_logistic
from hemil.outcomes.loss import Labels, Loss

PENALTIES = np.logspace(4, -1, 11)
N_INNER_FOLDS = 5


def _best_penalty(
    x: Float[np.ndarray, "slide feature"], labels: Labels, loss: Loss, seed: int
) -> float:
    parts = partition(labels.patients, labels.values, N_INNER_FOLDS, seed)
    logits = np.zeros((len(PENALTIES), len(x), loss.n_logits))
    for held in (parts == part for part in np.unique(parts)):
        rest = labels[~held]
        for row, penalty in enumerate(PENALTIES):
            weights, bias = fit_logistic(
                x[~held], rest.values, loss.n_logits, penalty, rest.weights
            )
            logits[row, held] = x[held] @ weights.T + bias
    return float(PENALTIES[loss.validation(logits, labels).argmin()])


@cache
def network() -> type:
    import torch

    from hemil.mil.aggregator import Examples

    class LinearModel(mean.network()):  # type: ignore[misc]
        """Its penalty is chosen on the fold's training patients."""

        takes_batches = True

        @torch.no_grad()
        def fit(self, examples: Examples, seed: int) -> None:
            means = torch.stack([tiles.features.float().mean(0) for tiles in examples]).cpu()
            spread, centre = torch.std_mean(means, 0, correction=0)
            spread = spread.clamp(min=0.1 * spread.mean().item() or 1.0)
            x, labels, loss = ((means - centre) / spread).numpy(), examples.labels, examples.loss
            if loss.has_classes:
                penalty = _best_penalty(x, labels, loss, seed)
                weights, bias = fit_logistic(
                    x, labels.values, loss.n_logits, penalty, labels.weights
                )
            else:
                weights, bias = (part.T.astype(np.float32) for part in fit_ridge(x, labels, loss))
            unscaled = torch.from_numpy(weights) / spread
            self.head.weight.copy_(unscaled)
            self.head.bias.copy_(torch.from_numpy(bias) - unscaled @ centre)

    return LinearModel


class LinearSettings(AggregatorSettings):
    title = "a regularised linear model of the tiles' mean"
    takes_steps = False
