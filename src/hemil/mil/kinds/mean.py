"""Mean pooling, then one linear layer. No recipe is published, so `paper` is `PAPER` itself."""

from functools import cache
from typing import ClassVar

from hemil.config.aggregators import AggregatorSettings


@cache
def network() -> type:
    from torch import nn

    from hemil.mil.aggregator import Aggregator, Scores, Tiles
    from hemil.mil.layers.common import pooled

    class MeanPooling(Aggregator):
        takes_batches = True

        def __init__(self, n_features: int, n_classes: int) -> None:
            super().__init__()
            self.head = nn.Linear(n_features, n_classes)

        def forward(self, tiles: Tiles) -> Scores:
            tile_logits = self.head(tiles.features).float()
            attention = tiles.even()
            return Scores(pooled(attention, tile_logits), attention, tile_logits)

    return MeanPooling


class MeanSettings(AggregatorSettings):
    title = "a linear layer on the tiles' mean"
    default_keys: ClassVar = {"learning_rate": 5e-3}
