"""Encoders, and embedding slides with them.

Names are imported on first use: fetching and embedding with the ResNet50 on a CPU need no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hemil.encode.batches import SlideTiles
from hemil.encode.embedding import Encoder, load_encoder
from hemil.encode.fetch import fetch_encoder

if TYPE_CHECKING:
    from hemil.encode.network import Network, load_network, save_network

__all__ = [
    "Encoder",
    "Network",
    "SlideTiles",
    "fetch_encoder",
    "load_encoder",
    "load_network",
    "save_network",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("hemil.encode.network"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
