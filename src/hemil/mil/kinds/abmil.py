"""Gated attention-based MIL (Ilse et al. 2018)."""

from functools import cache
from typing import ClassVar

from hemil.config.aggregators import AggregatorSettings


@cache
def network() -> type:
    from torch import nn
    from torch.nn import functional as F

    from hemil.mil.aggregator import Aggregator, Scores, Tiles
    from hemil.mil.layers.common import GatedAttention, pooled, two_sided

    class Abmil(Aggregator):
        """One output for two classes, as published; one a class beyond that."""

        takes_batches = True

        def __init__(
            self, n_features: int, n_classes: int, width: int = 500, attention_width: int = 128
        ) -> None:
            super().__init__()
            self.embed = nn.Linear(n_features, width)
            self.attend = GatedAttention(width, attention_width, 1, dropout=0)
            self.head = nn.Linear(width, 1 if n_classes == 2 else n_classes)

        def forward(self, tiles: Tiles) -> Scores:
            h = F.relu_(self.embed(tiles.features))
            attention = tiles.softmax(self.attend.scores(h)[0])
            # The head is linear and the attention sums to 1, so pooling may come last.
            tile_logits = two_sided(self.head(h).float())
            return Scores(pooled(attention, tile_logits), attention, tile_logits)

    return Abmil


class AbmilSettings(AggregatorSettings):
    title = "gated attention pooling (ABMIL)"
    default_keys: ClassVar = {"max_steps": 32}
    paper_keys: ClassVar = {"learning_rate": 5e-4, "epochs": 20}
