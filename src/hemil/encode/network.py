"""An encoder as a plain fp32 torch module, which SimSiam trains and the fast paths match."""

from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from hemil.encode.libraries import library
from hemil.encode.spec import Spec, read_spec, write_spec
from hemil.store import atomic


class Network(nn.Module):
    """Maps normalised images to pooled features."""

    def __init__(self, body: nn.Module, spec: Spec) -> None:
        super().__init__()
        self.body, self.spec = body, spec

    def forward(
        self, images: Float[Tensor, "tile 3 height width"]
    ) -> Float[Tensor, "tile feature"]:
        return self.body(images)

    def normalise(
        self, tiles: UInt8[Tensor, "tile height width 3"]
    ) -> Float[Tensor, "tile 3 height width"]:
        """Return the network's input, which stays channels-last in memory."""
        mean, std = 255 * torch.tensor([self.spec.mean, self.spec.std], device=tiles.device)
        return tiles.float().sub_(mean).div_(std).permute(0, 3, 1, 2)


def load_network(folder: Path, spec: Spec | None = None) -> Network:
    """Read an encoder folder, offline. The network is on the CPU, in evaluation mode."""
    spec = spec or read_spec(folder)
    return Network(library(spec.library).build(folder, spec), spec).eval()


def save_network(network: Network, folder: Path, extra: dict[str, Any]) -> None:
    """Write an encoder folder whole. `extra` joins the keys of `encoder.json`."""
    with atomic(folder) as partial:
        partial.mkdir()
        library(network.spec.library).save(network.body, partial)
        write_spec(partial, network.spec, extra)
