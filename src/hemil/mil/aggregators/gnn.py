"""Any PyTorch Geometric layer on the tile graph, then gated attention pooling."""

import inspect
from typing import Any

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn import conv as convolutions

from hemil.config import AggregatorSettings
from hemil.config.base import suggest
from hemil.mil.aggregators.base import Aggregator, Scores, Tiles
from hemil.mil.aggregators.layers import GatedAttention
from hemil.mil.graph import edge_index


def _layer_class(name: str) -> type[nn.Module]:
    if name not in convolutions.__all__:
        raise ValueError(
            f"PyTorch Geometric has no layer '{name}'. {suggest(name, convolutions.__all__)}"
        )
    return getattr(convolutions, name)


class ResidualConvolution(nn.Module):
    """Adds what a layer gathers from a tile's neighbours to the tile."""

    def __init__(self, name: str, width: int, options: dict[str, Any]) -> None:
        super().__init__()
        cls = _layer_class(name)
        sizes = {"in_channels": width, "out_channels": width, "channels": width}
        given = sizes | {"nn": nn.Sequential(nn.Linear(width, width), nn.ReLU())}
        takes = inspect.signature(cls.__init__).parameters
        self.conv = cls(**{key: value for key, value in given.items() if key in takes}, **options)
        try:
            with torch.no_grad():
                # A layer with several heads is wider than it was asked to be.
                n_outputs = self.conv(torch.zeros(2, width), torch.tensor([[0, 1], [1, 0]])).shape[
                    1
                ]
        except (AssertionError, AttributeError, IndexError, TypeError) as error:
            raise ValueError(f"{name} needs more than features and edges: {error}") from error
        self.narrow = nn.Identity() if n_outputs == width else nn.Linear(n_outputs, width)

    def forward(
        self, e: Float[Tensor, "tile width"], edges: Int64[Tensor, "2 edge"]
    ) -> Float[Tensor, "tile width"]:
        return e + F.relu(self.narrow(self.conv(e, edges)))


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

    @classmethod
    def options_from(cls, settings: AggregatorSettings) -> dict[str, Any]:
        return {**settings.options, "conv": settings.conv}

    def forward(self, tiles: Tiles) -> Scores:
        e = F.relu(self.own(tiles.features)).to(self.own.weight.dtype)
        links = e.new_zeros(len(e), 0, dtype=torch.int64) if tiles.links is None else tiles.links
        edges = edge_index(links)
        # Not every layer's scatter takes bfloat16.
        with torch.autocast(e.device.type, enabled=False):
            for layer in self.layers:
                e = layer(e, edges)
            attention, tile_logits = self.attend(e)[0], self.head(e)
        return Scores((attention[:, None] * tile_logits).sum(0), attention, tile_logits)
