"""A PyTorch Geometric layer, found by its name."""

import inspect
from typing import Any

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.nn import conv as convolutions

from hemil.config.base import suggest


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
