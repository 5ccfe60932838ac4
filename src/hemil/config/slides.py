"""Settings for reading, masking and tiling slides."""

from typing import Literal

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


class StainSettings(Settings):
    """How each slide's stain matrix is fitted."""

    method: Literal["vahadane", "macenko"] = "vahadane"
    """`macenko` needs HistomicsTK."""
