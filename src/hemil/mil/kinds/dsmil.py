"""Dual-stream MIL (Li et al. 2021)."""

from functools import cache
from typing import ClassVar

from jaxtyping import Float

from hemil.config.aggregators import AggregatorSettings


@cache
def network() -> type:
    import torch
    from torch import Tensor, nn
    from torch.nn import functional as F

    from hemil.mil.aggregator import Aggregator, Scores, Tiles

    class Dsmil(Aggregator):
        """For each class, tiles are weighted by their likeness to the tile that scores highest.

        Every class has an output, of two as well, and calibration makes them sum to 1.
        """

        any_target = True

        def __init__(self, n_features: int, n_classes: int, width: int = 128) -> None:
            super().__init__()
            self.tile_head = nn.Linear(n_features, n_classes)
            self.query = nn.Sequential(
                nn.Linear(n_features, width), nn.ReLU(), nn.Linear(width, width), nn.Tanh()
            )
            self.head = nn.Linear(n_classes * n_features, n_classes)
            for layer in self.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.orthogonal_(layer.weight)
                    nn.init.zeros_(layer.bias)

        def _streams(self, x: Float[Tensor, "tile feature"]) -> tuple[Tensor, Tensor, Tensor]:
            tile_logits = self.tile_head(x).float()
            q = self.query(x)
            likeness = q[tile_logits.argmax(0)] @ q.T / q.shape[1] ** 0.5
            attention = likeness.float().softmax(1)
            logits = self.head((attention @ x).flatten()).float()
            return logits, attention, tile_logits

        def forward(self, tiles: Tiles) -> Scores:
            logits, attention, tile_logits = self._streams(tiles.features)
            # Both streams score a tile: the second, as if all attention were on it.
            weight = self.head.weight.unflatten(1, (len(logits), -1)).sum(1)
            alone = F.linear(tiles.features, weight, self.head.bias)
            return Scores(logits, attention[logits.argmax()], (tile_logits + alone) / 2)

        def loss(self, tiles: Tiles, label: Tensor) -> Float[Tensor, ""]:
            logits, _, tile_logits = self._streams(tiles.features)
            streams = torch.stack([logits, tile_logits.amax(0)])
            if label.is_floating_point():
                return self.criterion(streams, label)
            target = F.one_hot(label, len(logits)).float().expand_as(streams)
            return F.binary_cross_entropy_with_logits(streams, target)

    return Dsmil


class DsmilSettings(AggregatorSettings):
    title = "DSMIL"
    default_keys: ClassVar = {"learning_rate": 4e-3, "warmup_epochs": 6}
    paper_keys: ClassVar = {"betas": (0.5, 0.9), "weight_decay": 1e-3, "final_learning_rate": 5e-6}
