"""TransMIL (Shao et al. 2021)."""

import math
from functools import cache
from typing import ClassVar

from jaxtyping import Float

from hemil.config.aggregators import PAPER_RADAM, AggregatorSettings


@cache
def network() -> type:
    import torch
    from torch import Tensor, nn
    from torch.nn import functional as F

    from hemil.mil.aggregator import Aggregator, Scores, Tiles
    from hemil.mil.layers.nystrom import N_HEADS, Block, Ppeg

    class TransMil(Aggregator):
        """Two attention blocks around a PPEG, read out at a class token.

        A tile's attention is the token's on it in the last block. Its logits are those of a bag
        that holds it alone. As in the original, the result depends on the order of the tiles.
        """

        def __init__(self, n_features: int, n_classes: int, width: int = 512) -> None:
            super().__init__()
            if width % N_HEADS:
                raise ValueError(f"width must be a multiple of {N_HEADS}")
            self.embed = nn.Linear(n_features, width)
            self.token = nn.Parameter(torch.randn(1, width))
            self.first = Block(width, width // 2)
            self.ppeg = Ppeg(width)
            self.last = Block(width, width // 2)
            self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, n_classes))

        def _read(self, features: Tensor) -> tuple[Tensor, Tensor]:
            h = F.relu(self.embed(features))
            n_repeated = (math.isqrt(len(h) - 1) + 1) ** 2 - len(h)
            x = self.first(torch.cat([self.token, h, h[:n_repeated]]))
            token, row = self.last.read_token(torch.cat([x[:1], self.ppeg(x[1:])]))
            return self.head(token).float(), row[:, 1:]

        def logits(self, tiles: Tiles) -> Float[Tensor, " class"]:
            return self._read(tiles.features)[0]

        def forward(self, tiles: Tiles) -> Scores:
            x, n_tiles = tiles.features, len(tiles.features)
            logits, row = self._read(x)
            # Under vmap, a CPU's autocast misses the convolutions and leaves them mixed types.
            with torch.autocast(x.device.type, enabled=False):
                each = torch.vmap(self._read, randomness="different", chunk_size=256)
                alone = each(x[:, None].float())[0]
            # The approximation can dip below zero.
            weights = row.float().mean(0).clamp(min=0)
            attention = weights[:n_tiles] + F.pad(
                weights[n_tiles:], (0, 2 * n_tiles - len(weights))
            )
            return Scores(logits, attention, alone)

    return TransMil


class TransMilSettings(AggregatorSettings):
    title = "TransMIL"
    # It is costly, and at its best after about a thousand bags.
    default_keys: ClassVar = {"learning_rate": 1e-3, "min_draws": 400, "epochs": 5}
    paper_keys: ClassVar = PAPER_RADAM | {"bags_per_step": 2, "epochs": 200, "patience": 10}
