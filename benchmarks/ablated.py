"""The default aggregator with one part removed, for `accuracy.py`."""

import torch

from hemil.mil import Aggregator, Scores, Tiles
from hemil.mil.kinds import gat


class Ungated(gat.network()):
    """Every tile gets the same weight."""

    def pool(self, e: torch.Tensor, tiles: Tiles) -> Scores:
        votes = super().pool(e, tiles).tile_logits
        return Scores(votes.mean(0), torch.full_like(votes[:, 0], 1 / len(votes)), votes)


class SlideLossOnly(gat.network()):
    loss = Aggregator.loss
