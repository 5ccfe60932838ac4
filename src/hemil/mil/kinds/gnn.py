"""Any PyTorch Geometric layer on the tile graph, then gated attention pooling."""

from functools import cache
from typing import Any

from hemil.config.aggregators import GraphSettings


@cache
def network() -> type:
    import torch
    from torch import nn
    from torch.nn import functional as F

    from hemil.mil.aggregator import Aggregator, Scores, Tiles
    from hemil.mil.graph import edge_index
    from hemil.mil.layers.common import GatedAttention
    from hemil.mil.layers.geometric import ResidualConvolution

    class GraphNetwork(Aggregator):
        """Options other than `width` and `layers` go to the layer's class."""

        uses_graph = True

        def __init__(
            self,
            n_features: int,
            n_classes: int,
            conv: str,
            width: int = 64,
            layers: int = 2,
            **options: Any,
        ) -> None:
            super().__init__()
            self.own = nn.Linear(n_features, width)
            self.layers = nn.ModuleList(
                ResidualConvolution(conv, width, options) for _ in range(layers)
            )
            self.attend = GatedAttention(width, width, 1, dropout=0)
            self.head = nn.Linear(width, n_classes)

        def forward(self, tiles: Tiles) -> Scores:
            e = F.relu(self.own(tiles.features)).to(self.own.weight.dtype)
            links = (
                e.new_zeros(len(e), 0, dtype=torch.int64) if tiles.links is None else tiles.links
            )
            edges = edge_index(links)
            # Not every layer's scatter takes bfloat16.
            with torch.autocast(e.device.type, enabled=False):
                for layer in self.layers:
                    e = layer(e, edges)
                attention, tile_logits = self.attend(e)[0], self.head(e)
            return Scores((attention[:, None] * tile_logits).sum(0), attention, tile_logits)

    return GraphNetwork


class GnnSettings(GraphSettings):
    title = "a graph network with gated attention pooling"

    conv: str = "SAGEConv"
    """A layer of `torch_geometric.nn.conv`."""

    def arguments(self) -> dict[str, Any]:
        return {**self.options, "conv": self.conv}

    def details(self) -> list[str]:
        return [f"{self.conv} layers", *super().details()]
