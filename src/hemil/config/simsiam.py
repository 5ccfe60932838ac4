"""Settings that an `encoders` entry of kind `simsiam` takes."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from hemil.config.base import Settings


class SimSiamSettings(Settings):
    """Self-supervised pretraining on the training slides' tiles."""

    variant: Literal["tuned", "paper"] = "tuned"
    """`paper` is the published views, heads, optimiser and 1,024 features. `tuned` stays
    close to the starting network while it learns to ignore staining."""
    epochs: int = Field(1, ge=1)
    """Passes over the pool of tiles."""
    pool_tiles: int = Field(50_000, ge=2)
    """The most tiles in the pool, drawn evenly over the training slides. Each takes up to 200 kB
    of disk until pretraining ends. For `tuned` from `dino-small`, the default is 4,096."""
    stains: list[Literal["h", "e"]] = Field(["h", "e"])
    """The stains that a view may be reduced to; with `[]`, it turns grey instead."""
    batch_size: int = Field(64, ge=2)
    """Tiles a step, over all GPUs together. For `paper` the default is 256."""
    group_size: int = Field(32, ge=2)
    """The most tiles that pass through the network at once. Memory grows with it, and batch norm
    takes its statistics from them."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    """Adam's highest rate for the encoder. By default 7e-5 for `dino-small`, 3e-4 for the
    ResNet50 and 1e-5 for other networks, and 1e-4 for `paper`."""

    @model_validator(mode="before")
    @classmethod
    def _default_batch_size(cls, data: Any) -> Any:
        is_paper = isinstance(data, dict) and data.get("variant") == "paper"
        return {"batch_size": 256, **data} if is_paper else data

    @field_validator("stains")
    @classmethod
    def _each_stain_once(cls, stains: list[str]) -> list[str]:
        return sorted(set(stains), reverse=True)
