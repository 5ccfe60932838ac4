"""Settings that an `encoders` entry of kind `simsiam` takes."""

from typing import Literal

from pydantic import Field

from hemil.config.base import Settings


class SimSiamSettings(Settings):
    """Self-supervised pretraining on the training slides' tiles."""

    epochs: int = Field(2, ge=1)
    """Passes over the pool of tiles."""
    pool_tiles: int = Field(50_000, ge=2)
    """The most tiles in the pool, drawn evenly over the training slides."""
    stains: list[Literal["h", "e"]] = ["h", "e"]
    """The stains that a view may be reduced to; with `[]`, it turns grey instead."""
    batch_size: int = Field(256, ge=2)
    """Tiles a step, over all GPUs together."""
