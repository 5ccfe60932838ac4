"""The ridge branch: a linear model of the mean and covariance of a bag's features.

It suits outcomes that the whole slide bears on faintly, such as survival, where a network overfits
the few hundred patients that a study has. The covariance says which tissues lie side by side, and
is blind to what shifts a whole slide. Its matrix square root keeps a few strong directions from
deciding (Li et al. 2017). It is computed on the CPU.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hemil.mil.aggregator import Examples, Scores
from hemil.mil.bags import SAMPLE_TILES, FoldBags
from hemil.mil.ridge import fit_ridge
from hemil.mil.scaling import Scaler, fit_scaler

N_AXES = 96
# Of the prior variance; the covariance has the rest.
MEAN_SHARE = 0.6
# The mean is divided by its length, or a slide that is odd in every way would get an extreme score.
SOFTEST_LENGTH = 0.5
LEAST_VARIANCE = 1e-3
# The moments of a very small bag are mostly noise.
HALF_TRUSTED_TILES = 3


@dataclass(frozen=True)
class Moments:
    """The mean has a scaling of its own, and the covariance is of the fold's scaled features."""

    centre: Float[Tensor, " feature"]
    scale: Float[Tensor, "feature ..."]
    axes: Float[Tensor, "scaled axis"]
    of_mean: Float[Tensor, "feature logit"]
    of_root: Float[Tensor, "logit axis axis"]
    bias: Float[Tensor, " logit"]
    share: Float[Tensor, ""]
    """Its part in the fold's logits."""

    def __call__(self, features: np.ndarray, scaled: Tensor) -> Scores:
        """The tiles' logits have the bag's as their mean."""
        x = Scaler(self.centre, self.scale)(torch.as_tensor(features, dtype=torch.float32))
        spread, turned = _factors(scaled.float() @ self.axes)
        of_root = len(x) * (spread @ self.of_root * turned).sum(2).T
        tile_logits = x @ self.of_mean / _length(x.mean(0)) + of_root + self.bias
        return Scores(tile_logits.mean(0), torch.full((len(x),), 1 / len(x)), tile_logits)

    def with_share(self, share: float) -> "Moments":
        return replace(self, share=torch.tensor(share))


def _length(means: Float[Tensor, "*slide feature"]) -> Float[Tensor, "*slide 1"]:
    return (means.square().mean(-1, keepdim=True) + SOFTEST_LENGTH**2).sqrt()


def _factors(x: Float[Tensor, "tile axis"]) -> tuple[Tensor, Tensor]:
    """Return Q and P with a row for each tile: Q'Q is the covariance, and Q'P its square root."""
    q = (x - x.mean(0)) / len(x) ** 0.5
    is_wide = len(q) < q.shape[1]
    variances, axes = torch.linalg.eigh(q @ q.T if is_wide else q.T @ q)
    inverse_root = axes * (variances.clamp(min=0) + LEAST_VARIANCE).rsqrt() @ axes.T
    return q, inverse_root @ q if is_wide else q @ inverse_root


def fit_moments(bags: FoldBags, examples: Examples) -> Moments:
    rows = range(len(examples.labels))
    each = max(1, SAMPLE_TILES // len(rows))
    scaled = (bags.on_cpu(row).features for row in rows)
    sample = torch.cat([x[:: -(-len(x) // each)].to(torch.float32, copy=True) for x in scaled])
    variances, axes = torch.linalg.eigh((sample.T @ sample).double() / len(sample))
    # Half whitened: weak directions count for more, but noise does not count in full.
    axes = (axes / variances.clamp(min=LEAST_VARIANCE) ** 0.25)[:, -N_AXES:].float()

    upper = tuple(torch.triu_indices(axes.shape[1], axes.shape[1]))
    factors = (_factors(bags.on_cpu(row).features.float() @ axes) for row in rows)
    roots = torch.stack([(spread.T @ turned)[upper] for spread, turned in factors])
    # An entry off the diagonal stands for two.
    root_scale = torch.where(upper[0] == upper[1], 1, 2**0.5)
    means = torch.from_numpy(bags.means[: len(rows)]).float()
    scaler = fit_scaler("standardised", [means], [])
    if examples.loss.has_classes:
        # A hospital often sends one class, so the mean too goes through the fold's filter.
        spread = bags.scaler(means).var(0, correction=0).mean().clamp(min=LEAST_VARIANCE).sqrt()
        scaler = Scaler(scaler.centre, bags.scaler.scale / spread)
    means = scaler(means)
    blocks = [means / _length(means), roots.mul_(root_scale)]
    gains = [
        (share / max(float(block.var(0, correction=0).sum()), LEAST_VARIANCE)) ** 0.5
        for block, share in zip(blocks, (MEAN_SHARE, 1 - MEAN_SHARE), strict=True)
    ]
    trust = np.array(bags.sizes[: len(rows)]) / np.add(bags.sizes[: len(rows)], HALF_TRUSTED_TILES)
    labels = replace(examples.labels, weights=examples.labels.weights * trust / trust.mean())
    x = torch.cat([block.mul_(gain) for block, gain in zip(blocks, gains, strict=True)], 1)
    weights, bias = (
        torch.from_numpy(part).float() for part in fit_ridge(x.numpy(), labels, examples.loss)
    )
    of_mean, of_upper = weights.split([means.shape[1], len(root_scale)])
    of_root = torch.zeros(len(bias), axes.shape[1], axes.shape[1])
    of_root[:, *upper] = gains[1] * root_scale * of_upper.T
    of_root = (of_root + of_root.mT) / 2
    return Moments(
        scaler.centre, scaler.scale, axes, gains[0] * of_mean, of_root, bias, torch.zeros(())
    )
