"""Each feature's maximum over the tiles, then one linear layer."""

from functools import cache
from typing import ClassVar

from hemil.config.aggregators import AggregatorSettings


@cache
def network() -> type:
    import torch
    from torch import nn

    from hemil.mil.aggregator import Aggregator, Scores, Tiles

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

    return MaxPooling


class MaxSettings(AggregatorSettings):
    title = "a linear layer on each feature's maximum over the tiles"
    default_keys: ClassVar = {"learning_rate": 5e-3}
