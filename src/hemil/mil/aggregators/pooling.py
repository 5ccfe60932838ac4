"""The plain baselines: pool each feature over the tiles, then one linear layer."""

import torch
from torch import nn

from hemil.mil.aggregators.base import Aggregator, Scores, Tiles


class MeanPooling(Aggregator):
    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.head = nn.Linear(n_features, n_classes)

    def forward(self, tiles: Tiles) -> Scores:
        tile_logits = self.head(tiles.features).float()
        attention = tile_logits.new_full((len(tile_logits),), 1 / len(tile_logits))
        return Scores(tile_logits.mean(0), attention, tile_logits)


class MaxPooling(Aggregator):
    """A tile's attention is the share of the features whose maximum it holds."""

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.head = nn.Linear(n_features, n_classes)

    def forward(self, tiles: Tiles) -> Scores:
        x = tiles.features
        pooled, holders = x.max(0)
        attention = torch.bincount(holders, minlength=len(x)) / len(holders)
        return Scores(self.head(pooled), attention, self.head(x))
