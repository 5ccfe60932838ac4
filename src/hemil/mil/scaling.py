"""Feature scaling, fitted on a sample of each training slide's tiles."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

MAX_DIRECTIONS = 256
# A little of what sets the classes apart counts as tissue too, so that a label which shifts all
# of a slide's tiles alike is never filtered out whole.
CLASS_SHARE = 0.1


@dataclass(frozen=True)
class Scaler:
    """x -> (x - centre) times a vector of scales, or a matrix."""

    centre: Float[Tensor, " feature"]
    scale: Float[Tensor, "feature ..."]

    @property
    def n_outputs(self) -> int:
        return self.scale.shape[-1]

    def __call__(self, x: Float[Tensor, "tile feature"]) -> Float[Tensor, "tile output"]:
        x = x - self.centre
        return x.mul_(self.scale) if self.scale.ndim == 1 else x @ self.scale


def fit_scaler(
    method: str, samples: list[Float[Tensor, "tile feature"]], labels: list[int]
) -> Scaler:
    """`samples` and `labels`, which are strata, have one item for each training slide."""
    if method == "raw":
        return Scaler(torch.zeros(samples[0].shape[1]), torch.ones(samples[0].shape[1]))
    tiles = torch.cat(samples)
    spread, centre = torch.std_mean(tiles, 0, correction=0)
    # A feature that barely moved in training must not explode when a new slide moves it.
    scale = 1 / spread.clamp(min=0.1 * spread[spread > 0].median().nan_to_num(1.0))
    if method == "standardised":
        return Scaler(centre, scale)
    slides = tiles.sub_(centre).mul_(scale).split([len(sample) for sample in samples])
    return Scaler(centre, scale[:, None] * _tissue_filter(tiles, slides, labels))


def _tissue_filter(
    tiles: Float[Tensor, "tile feature"], slides: tuple[Tensor, ...], labels: list[int]
) -> Float[Tensor, "feature output"]:
    """Return a Wiener filter that keeps what varies within slides: (total + I)^-1 within.

    Tissue differs from tile to tile, while stain and scanner shift all tiles of a slide alike.
    So a direction that varies between slides, and hardly within them, is mostly the laboratory.
    The I also damps directions that are weaker than one feature.
    """
    shares = torch.tensor([len(slide) / len(tiles) for slide in slides]).double()
    means = torch.stack([slide.mean(0) for slide in slides]).double()
    total = (tiles.T @ tiles).double() / len(tiles)
    if 2 * len(slides) > len(tiles) or not tiles.any():
        # With about one tile a slide, nothing tells tissue from laboratory.
        return torch.eye(len(total))
    within = total - (means.T * shares) @ means
    for name in sorted(set(labels)):
        own = shares * torch.tensor([label == name for label in labels])
        within += CLASS_SHARE * torch.outer(own @ means, own @ means) / own.sum()
    wiener = torch.linalg.solve(total + torch.eye(len(total)), within).float()
    variances, axes = torch.linalg.eigh(wiener.T @ total.float() @ wiener)
    variances, axes = variances[-MAX_DIRECTIONS:], axes[:, -MAX_DIRECTIONS:]
    # A rotation spreads each direction over all outputs, so that dropout never removes one.
    noise = torch.randn(len(variances), len(variances), generator=torch.Generator().manual_seed(0))
    rotation = torch.linalg.qr(noise).Q
    return wiener @ axes @ rotation / variances.mean().clamp(min=1e-12).sqrt()
