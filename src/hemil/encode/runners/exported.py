"""A timm transformer as a graph for OpenVINO, exported from timm's own definition."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hemil.encode.network import load_network
from hemil.encode.runners.colours import fold_colours


class ExportedGraph(nn.Module):
    """An export holds only for the shape that it saw, so each shape gets its own."""

    def __init__(self, folder: Path, convert: Callable[..., Any]) -> None:
        super().__init__()
        self.network, self._convert = load_network(folder).requires_grad_(False), convert
        first = next(layer for layer in self.network.modules() if isinstance(layer, nn.Conv2d))
        kernel, bias = (weights.numpy() for weights in first.parameters())
        self.origin = fold_colours(kernel, bias, self.network.spec, whole=True)
        self._models: dict[tuple[int, ...], Any] = {}

    def forward(self, tiles: Tensor) -> Tensor:
        return self.network(tiles.permute(0, 3, 1, 2))

    def model(self, shape: tuple[int, ...]) -> Any:
        if shape not in self._models:
            program = torch.export.export(self, (torch.zeros(shape),))
            self._models[shape] = self._convert(program, input=list(shape))
        return self._models[shape]
