"""The focal scorer: a slide is as much of a class as its most telling spot."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn
from torch.nn import functional as F

from hemil.mil.aggregator import Scores, Tiles
from hemil.mil.scaling import MAX_DIRECTIONS

N_LANDMARKS = 768
# So sharp that it says little of a tile unlike all mined ones. A smoother kernel takes another
# centre's odd normal tiles for lesions.
SHARPNESS = 6.5
BLOCK_TILES = 512


def on_sphere(white: Float[Tensor, "tile direction"]) -> Float[Tensor, "tile direction"]:
    """Return whitened tiles of length 1. However odd a tile is, its score is then bounded."""
    return F.normalize(white, dim=1)


def kernel(tiles: Tensor, landmarks: Tensor) -> Float[Tensor, "tile landmark"]:
    return (tiles @ (SHARPNESS * landmarks).T).exp_()


class Summary(NamedTuple):
    """What counts of a slide's tile scores. Stacked, it has a row for each slide."""

    peak: Float[Tensor, "*slide class"]
    pair: Float[Tensor, "*slide class"]
    """The highest mean of two neighbours."""
    median: Float[Tensor, "*slide class"]
    log_tiles: Float[Tensor, "*slide class"]


def summarise(
    scores: Float[Tensor, "tile class"], links: Int64[Tensor, "tile link"] | None
) -> Summary:
    pair = peak = scores.amax(0)
    median = scores.median(0).values
    if links is not None:
        own = torch.arange(len(links), device=links.device)[:, None]
        others = scores[links].masked_fill(((links < 0) | (links == own))[..., None], -torch.inf)
        pair = (scores + others.amax(1).maximum(median)).amax(0) / 2
    # A tile that is there twice has no second chance to score high.
    log_tiles = torch.full_like(median, math.log(len(scores.sum(1).unique())))
    return Summary(peak, pair, median, log_tiles)


class FocalScorer(nn.Module):
    """A linear and a kernel term score the tiles. `fit_focal` sets it, with no steps."""

    whitening: Float[Tensor, "feature direction"]
    landmarks: Float[Tensor, "landmark direction"]
    weights: Float[Tensor, "direction+landmark+1 class"]
    """Of the tile itself, of its kernel with each landmark, and the bias."""
    pair_share: Float[Tensor, ""]
    median_share: Float[Tensor, ""]
    median_cap: Float[Tensor, " class"]
    growth: Float[Tensor, " class"]
    """Of the top score with the log of the tiles, on slides of other classes."""
    size_range: Float[Tensor, "2"]
    slope: Float[Tensor, ""]
    offsets: Float[Tensor, " class"]
    share: Float[Tensor, ""]
    """Its part in the aggregator's logits."""

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        n_directions = min(n_features, MAX_DIRECTIONS)
        shapes: dict[str, tuple[int, ...]] = {
            "whitening": (n_features, n_directions),
            "landmarks": (N_LANDMARKS, n_directions),
            "weights": (n_directions + N_LANDMARKS + 1, n_classes),
            "size_range": (2,),
            **dict.fromkeys(("median_cap", "growth", "offsets"), (n_classes,)),
            **dict.fromkeys(("pair_share", "median_share", "slope", "share"), ()),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def score_tiles(self, x: Tensor, weights: Tensor) -> Float[Tensor, "tile class"]:
        linear, of_kernel, bias = weights.split([self.whitening.shape[1], N_LANDMARKS, 1])
        # The weights largely cancel each other, which is too fine for bfloat16.
        with torch.autocast(x.device.type, enabled=False):
            blocks = (on_sphere(b.to(weights) @ self.whitening) for b in x.split(BLOCK_TILES))
            scores = [b @ linear + kernel(b, self.landmarks) @ of_kernel for b in blocks]
        return torch.cat(scores) + bias

    def pool(self, summary: Summary) -> Float[Tensor, "*slide class"]:
        """Return the top score, less what the slide's stain and size alone would give it.

        The median stands for the stain. It is capped, or a lesion that fills a slide would
        cancel itself. Size counts only over the range that training saw.
        """
        top = torch.lerp(summary.peak, summary.pair, self.pair_share)
        background = self.median_share * summary.median.minimum(self.median_cap)
        return top - background - self.growth * summary.log_tiles.clamp(*self.size_range)

    def forward(self, tiles: Tiles) -> Scores:
        scores = self.score_tiles(tiles.features, self.weights)
        summary = summarise(scores, tiles.links)
        logits = self.slope * self.pool(summary) + self.offsets
        # Each tile on the slide's scale, where the top tile has the slide's logits.
        tile_logits = logits + self.slope * (scores - summary.peak)
        telling = tile_logits.masked_fill(~self.weights.any(0), -torch.inf)
        return Scores(logits, telling.logsumexp(1).softmax(0), tile_logits)
