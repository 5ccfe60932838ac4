"""Settings for reading, masking and tiling slides."""

from typing import Any, Literal, Self

from pydantic import Field

from hemil.config.base import Settings

MIN_MPP, MAX_MPP = 0.05, 20.0


class TileSettings(Settings):
    """The size and scale of tiles."""

    size_px: int = Field(256, ge=32, le=2048)
    """Side of a tile, in pixels at `mpp`."""
    mpp: float = Field(0.5, ge=MIN_MPP, le=MAX_MPP)
    """Microns a pixel; 0.5 is 20x."""


class MaskSettings(Settings):
    """How tissue is found."""

    method: Literal["tissue", "otsu"] = "tissue"
    """`tissue` drops pen, edges and unscanned areas; `otsu` is the paper's plain threshold."""
    min_tissue: float = Field(0.25, gt=0, le=1)
    """Share of a tile that must lie on the mask for the tile to be kept."""
    version: Literal[1, 2] = 2
    """The rules that choose tiles. Version 1 takes tinted glass for tissue and blood for pen, and
    keeps tiles of bare glass: use it only to keep the bags and models that it made."""

    @property
    def checks_tiles(self) -> bool:
        """Whether tiles of bare glass or ink are left out."""
        return self.method == "tissue" and self.version > 1

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> Self:
        """Read the settings that a model was saved with: they name no version if it is 1."""
        return cls.model_validate({"version": 1, **fields})

    def as_stored(self) -> dict[str, Any]:
        """Return what identifies these settings in the keys of a study's products."""
        return self.model_dump(mode="json", exclude={"version"} if self.version == 1 else None)


class StainSettings(Settings):
    """How each slide's stain matrix is fitted."""

    method: Literal["vahadane", "macenko"] = "vahadane"
    """`macenko` needs HistomicsTK."""
