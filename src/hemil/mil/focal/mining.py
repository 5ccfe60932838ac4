"""Finding the few tiles that tell a slide's class, from slide labels alone.

A linear scorer and its examples improve each other in rounds: the best spots of a class's slides
against the hardest tiles of all others. Slides are split into parts, and each is searched by a
scorer fitted on the other parts. One fitted on the slide itself would only repeat its mistakes.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn import functional as F

from hemil.mil.aggregator import Examples, Tiles
from hemil.outcomes.ranking import auc

N_ROUNDS = 6
# From half-time, a search ends if its AUC is this far behind that of the slides' means.
HOPELESS = 0.1
SPOT_SHARE = 0.08
HARD_TILES, RANDOM_TILES = 5, 20
MEDIAN_TILES = 512
# The best spots hold the plainest tiles. Harder ones come from wherever a neighbourhood outscores
# all those of most other slides.
WIDER_TILES, WIDER_SHARE, WIDER_QUANTILE = 30, 0.1, 0.9

Rows = Int64[Tensor, " chosen"]


class Start(NamedTuple):
    """How a search goes on from a first guess."""

    spot_tiles: int
    """A spot has this many tiles, and at most `SPOT_SHARE` of its slide."""
    kept_share: float
    """Of a class's slides. Those with the weakest spots teach little but noise."""
    ridge: float
    handicap: float
    """In AUC, when the searches are compared."""
    wary: bool
    """Whether its spots are replaced only by a scorer that is no worse."""


FROM_MEANS = Start(spot_tiles=10, kept_share=0.8, ridge=0.5, handicap=0.0, wary=False)
# Lesions of a few tiles move no mean. This start learns from fewer tiles, so it must win clearly.
FROM_ODD_SPOTS = Start(spot_tiles=5, kept_share=0.5, ridge=0.1, handicap=0.04, wary=True)


class Contrast(NamedTuple):
    """A class against the rest, by a linear model of the slides' means."""

    weights: Float[Tensor, "part feature"]
    auc: float


@dataclass
class TileSet:
    """Tiles for and against one class, as row numbers in each slide's bag."""

    label: int
    telling: dict[int, Rows] = field(default_factory=dict)
    against: dict[int, list[Rows]] = field(default_factory=dict)
    peaks: Float[np.ndarray, " slide"] = field(default_factory=lambda: np.zeros(0))
    """Each slide's highest score, by the scorer that was not fitted on it."""
    auc: float = 0.0
    scorers: Float[Tensor, "part feature"] = field(default_factory=lambda: torch.zeros(0))


class Spot(NamedTuple):
    rows: Rows
    mean: Float[Tensor, " feature"]
    around: Float[Tensor, " tile"]


def take(x: Tensor, rows: Rows) -> Float[Tensor, "chosen feature"]:
    return x[rows.to(x.device)].float().cpu()


class Search:
    """The rounds for one class, from one start."""

    def __init__(
        self,
        label: int,
        start: Start,
        labels: Int64[np.ndarray, " slide"],
        parts: Int64[np.ndarray, " slide"],
        whitening: Float[Tensor, "feature direction"],
    ) -> None:
        self.tile_set, self.start, self.is_own = TileSet(label), start, labels == label
        self.parts, self.whitening = parts, whitening
        # Of the whitened tiles against the class, with a 1 appended: products, sum and count.
        side = whitening.shape[1] + 1
        self.moments = torch.zeros(int(parts.max()) + 1, side, side)
        self.spots: dict[int, Spot] = {}
        self.targets: dict[int, Tensor] = {}
        self.peaks, self.strengths = np.zeros((2, len(parts)))
        self.generator = torch.Generator().manual_seed(label)

    def visit(self, slide: int, x: Tensor, scores: Tensor, around: Tensor) -> None:
        """`around` is the sum of the scores of each tile and its neighbours."""
        n_spot = max(1, min(self.start.spot_tiles, round(SPOT_SHARE * len(x))))
        (highest, own), (strongest, spot) = scores.topk(n_spot), around.topk(n_spot)
        self.peaks[slide], self.strengths[slide] = highest[0], strongest[0]
        if self.is_own[slide]:
            self.spots[slide] = Spot(spot, take(x, spot).mean(0), around.clone())
            return
        chance = torch.randint(len(x), (min(RANDOM_TILES, len(x)),), generator=self.generator)
        rows = torch.cat([own[:HARD_TILES], spot[:HARD_TILES], chance])
        self.tile_set.against.setdefault(slide, []).append(rows)
        extended = F.pad(take(x, rows) @ self.whitening, (0, 1), value=1.0)
        self.moments[self.parts[slide]].addmm_(extended.T, extended)

    def end_round(self) -> None:
        reached = auc(self.is_own, self.peaks)
        if not self.start.wary or reached >= self.tile_set.auc:
            self._take_spots()
            self.tile_set.peaks, self.tile_set.auc = self.peaks.copy(), reached
        self.tile_set.scorers = torch.stack(list(map(self._discriminant, range(len(self.moments)))))

    def _take_spots(self) -> None:
        ranked = sorted(self.spots, key=lambda slide: -self.strengths[slide])
        kept = ranked[: math.ceil(self.start.kept_share * len(ranked))]
        reach = np.quantile(self.strengths[~self.is_own], WIDER_QUANTILE)
        self.targets = {slide: self.spots[slide].mean @ self.whitening for slide in kept}
        self.tile_set.telling = {slide: self._widened(self.spots[slide], reach) for slide in kept}

    def _widened(self, spot: Spot, reach: float) -> Rows:
        beyond = (spot.around > reach).nonzero()[:, 0]
        room = min(WIDER_TILES, int(WIDER_SHARE * len(spot.around)))
        some = torch.randperm(len(beyond), generator=self.generator)[:room]
        return torch.cat([spot.rows, beyond[some]]).unique()

    def _discriminant(self, part: int) -> Float[Tensor, " feature"]:
        """Return Fisher's discriminant on the other parts."""
        moments = self.moments.sum(0) - self.moments[part]
        moments = moments / moments[-1, -1].clamp(min=1)
        mean = moments[-1, :-1]
        covariance = moments[:-1, :-1] - torch.outer(mean, mean)
        targets = [spot for slide, spot in self.targets.items() if self.parts[slide] != part]
        gap = torch.stack(targets or [mean]).mean(0) - mean
        ridge = self.start.ridge * covariance.trace().clamp(min=1e-3) / len(gap)
        weights = torch.linalg.solve(covariance + ridge * torch.eye(len(gap)), gap)
        # One scale for all parts: the tiles against the class have a spread of 1.
        return self.whitening @ weights / (weights @ covariance @ weights).clamp(min=1e-12).sqrt()


def _oddness(x: Tensor, whitening: Tensor) -> Float[Tensor, " tile"]:
    """Return how much of each tile lies along directions in which most tiles hardly vary."""
    white, plain = (torch.linalg.vector_norm(y.float(), dim=1) for y in (x @ whitening.to(x), x))
    return white / plain.clamp(min=1e-6)


def _visit(searches: list[Search], slide: int, tiles: Tiles, scores: Tensor) -> None:
    around = scores = scores - scores[:: 1 + len(scores) // MEDIAN_TILES].median(0).values
    if (links := tiles.links) is not None:
        linked = (links >= 0).float()
        around = F.embedding_bag(links.clamp(min=0), scores, per_sample_weights=linked, mode="sum")
    for search, own, near in zip(searches, scores.T.cpu(), around.T.cpu(), strict=True):
        search.visit(slide, tiles.features, own, near)


def find_telling_tiles(
    examples: Examples,
    parts: Int64[np.ndarray, " slide"],
    whitening: Float[Tensor, "feature direction"],
    contrasts: dict[int, Contrast],
) -> list[TileSet]:
    """Search for each class of `contrasts` from both starts, and keep the better."""
    searches = [
        Search(label, start, examples.labels.values, parts, whitening)
        for start in (FROM_MEANS, FROM_ODD_SPOTS)
        for label in contrasts
    ]
    scorers = [contrast.weights for contrast in contrasts.values()]
    for number in range(N_ROUNDS):
        stacked = torch.stack([s.tile_set.scorers for s in searches] if number else scorers, dim=2)
        for slide, tiles in enumerate(examples):
            x = tiles.features
            scores = (x @ stacked[parts[slide]].to(x)).float()
            if number == 0:
                scores = torch.cat([scores, _oddness(x, whitening)[:, None].expand_as(scores)], 1)
            _visit(searches, slide, tiles, scores)
        for search in searches:
            search.end_round()
        if 2 * (number + 1) >= N_ROUNDS:
            searches = [
                s for s in searches if s.tile_set.auc > contrasts[s.tile_set.label].auc - HOPELESS
            ]
        if not searches:
            break
    searches.sort(key=lambda search: search.tile_set.auc - search.start.handicap)
    return list({search.tile_set.label: search.tile_set for search in searches}.values())
