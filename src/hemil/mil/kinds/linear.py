"""The simplest baseline: a regularised linear model of a slide's mean feature."""

from functools import cache

import numpy as np
from jaxtyping import Float, Int64

from hemil.config.aggregators import AggregatorSettings
from hemil.mil.folds import deal
from hemil.mil.kinds import mean
from hemil.mil.logistic import fit_logistic
from hemil.mil.selection import balanced_loss

PENALTIES = np.logspace(4, -1, 11)
N_INNER_FOLDS = 5


@cache
def network() -> type:
    import torch

    from hemil.mil.aggregator import Examples

    class LinearModel(mean.network()):  # type: ignore[misc]
        """Its penalty is chosen by cross-validation over the fold's training patients."""

        takes_steps = False

        @torch.no_grad()
        def fit(self, examples: Examples, seed: int) -> None:
            means = torch.stack([tiles.features.float().mean(0) for tiles in examples]).cpu()
            spread, centre = torch.std_mean(means, 0, correction=0)
            spread = spread.clamp(min=0.1 * spread.mean().item() or 1.0)
            x, labels = ((means - centre) / spread).numpy(), examples.labels
            parts = deal(examples.patients, list(map(str, labels)), N_INNER_FOLDS, seed)
            penalty = self._best_penalty(x, labels, parts)
            weights, bias = fit_logistic(x, labels, self.head.out_features, penalty)
            unscaled = torch.from_numpy(weights) / spread
            self.head.weight.copy_(unscaled)
            self.head.bias.copy_(torch.from_numpy(bias) - unscaled @ centre)

        def _best_penalty(
            self,
            x: Float[np.ndarray, "slide feature"],
            labels: Int64[np.ndarray, " slide"],
            parts: Int64[np.ndarray, " slide"],
        ) -> float:
            logits = np.zeros((len(PENALTIES), len(x), self.head.out_features))
            for held in (parts == part for part in np.unique(parts)):
                for row, penalty in enumerate(PENALTIES):
                    weights, bias = fit_logistic(x[~held], labels[~held], logits.shape[2], penalty)
                    logits[row, held] = x[held] @ weights.T + bias
            return float(PENALTIES[np.argmin([balanced_loss(own, labels) for own in logits])])

    return LinearModel


class LinearSettings(AggregatorSettings):
    title = "a regularised linear model of the tiles' mean"
