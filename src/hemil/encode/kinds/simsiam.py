"""A network that SimSiam trains further on the study's own slides: see `hemil.encode.simsiam`."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hemil.config.encoders import EncoderSettings
from hemil.config.recipes import DINO
from hemil.encode.kinds.imagenet import RESNET_SOURCES, ImagenetSettings, Layers
from hemil.encode.kinds.timm import ModelSettings, TimmSettings

DINO_POOL_TILES = 4096


class SimSiamSettings(ModelSettings):
    """Self-supervised pretraining on the training slides' tiles."""

    init: str = Field(DINO, min_length=1)
    """The start: a `model` as for `timm`, or the ResNet50 as `imagenet` or `random`."""
    layers: Layers | None = None
    """The ResNet50's pooled layers. By default `[3]` for `paper`, else `[1, 2, 3]`."""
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

    pretrains = True

    @model_validator(mode="before")
    @classmethod
    def _defaults_that_follow_other_keys(cls, entry: dict[str, Any]) -> dict[str, Any]:
        if entry.get("variant") == "paper":
            return {"init": "imagenet", "batch_size": 256, **entry}
        entry = {"init": "imagenet" if entry.get("layers") else DINO, **entry}
        is_dino = str(entry.get("recipe") or entry["init"]).lower() == DINO
        return {"pool_tiles": DINO_POOL_TILES, **entry} if is_dino else entry

    @field_validator("stains")
    @classmethod
    def _each_stain_once(cls, stains: list[str]) -> list[str]:
        return sorted(set(stains), reverse=True)

    @model_validator(mode="after")
    def _keys_fit_the_start(self) -> Self:
        self.require_fitting_recipe("init")
        keys = ModelSettings.model_fields.keys() - {"name", "kind", "precision"}
        given = self.model_dump(exclude_none=True)
        unfit = sorted(given.keys() & (keys if self.is_resnet else {"layers"}))
        if unfit:
            raise ValueError(f"simsiam from '{self.init}' takes no {', '.join(unfit)}.")
        return self

    @property
    def source(self) -> str:
        return self.init

    @property
    def is_resnet(self) -> bool:
        return self.init in RESNET_SOURCES

    @property
    def start(self) -> EncoderSettings:
        """The entry of the network that training starts from."""
        if self.is_resnet:
            return ImagenetSettings(name=self.name, kind=self.init, layers=self.layers)
        keys = self.model_dump(include=set(ModelSettings.model_fields) - {"precision"})
        return TimmSettings(**keys | {"kind": "timm", "model": self.init})

    @property
    def folder(self) -> Path | None:
        return self.start.folder

    @property
    def needs_download(self) -> bool:
        return self.start.needs_download

    @property
    def needs_build(self) -> bool:
        return self.start.needs_build

    def source_key(self) -> dict[str, Any]:
        return self.start.source_key()

    def training_key(self) -> dict[str, Any]:
        """Return the settings that decide the training, as studies have recorded them."""
        return self.model_dump(mode="json") | {"model": None}

    def n_pretraining_tiles(self, n_training_tiles: float) -> float:
        return min(self.pool_tiles, n_training_tiles) * self.epochs

    def download(self, downloaded: Path, folder: Path) -> None:
        self.start.download(downloaded, folder)

    def build(self, downloaded: Path, folder: Path, seed: int) -> None:
        self.start.build(downloaded, folder, seed)
