"""Encoders, and embedding slides with them."""

from typing import TYPE_CHECKING

from hemil.lazy import lazy_names

if TYPE_CHECKING:
    from hemil.encode.batches import SlideTiles
    from hemil.encode.embedding import Encoder, load_encoder
    from hemil.encode.kinds import fetch_encoder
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

# Fetching the ResNet50 and embedding with it on a CPU need no torch.
__getattr__ = lazy_names(
    __name__,
    batches=["SlideTiles"],
    embedding=["Encoder", "load_encoder"],
    kinds=["fetch_encoder"],
    network=["Network", "load_network", "save_network"],
)
