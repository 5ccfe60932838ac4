"""Pictures of a part of a slide, with tile scores painted where the tiles lie."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Int64
from PIL import Image

from hemil.report.layers import Layer

OPACITY = 0.68
STRIPE_PX = 3
Box = tuple[float, float, float, float]
"""x, y, width and height, in level-0 pixels."""


@dataclass(frozen=True)
class Frame:
    """A box of the slide and the size of its picture.

    Each axis has its own scale, since a picture's sides are rounded and one scale would drift.
    """

    box: Box
    size_px: tuple[int, int]

    @classmethod
    def fit(cls, box: Box, width_px: int, height_px: int) -> "Frame":
        """Return the largest frame of `box` within the given sides."""
        scale = min(width_px / box[2], height_px / box[3])
        return cls(box, (max(1, round(box[2] * scale)), max(1, round(box[3] * scale))))

    def cut(self, whole: Image.Image, width: int, height: int) -> Image.Image:
        """Cut this frame from a picture of the whole `width` x `height` slide."""
        x, y, box_width, box_height = self.box
        shares = np.array([x, y, x + box_width, y + box_height]) / ([width, height] * 2)
        left, top, right, bottom = (shares.clip(0, 1) * (whole.size * 2)).tolist()
        return whole.resize(self.size_px, Image.Resampling.BICUBIC, (left, top, right, bottom))

    def paint(
        self,
        tissue: Image.Image,
        coords: Int64[np.ndarray, "tile 2"],
        step: float,
        layer: Layer,
    ) -> Image.Image:
        """Colour the tiles on this frame's picture, greyed so that stain does not read as heat.

        A tile gets at least one pixel, and the strongest wins a shared one: a single hot
        tile on a huge slide stays visible. Tiles that were only screened are striped.
        """
        corner, sides = np.array(self.box[:2]), np.array(self.box[2:])
        size = np.array(self.size_px)
        start, stop = ((coords + offset - corner) * size / sides for offset in (0, step))
        inside = ((stop > 0) & (start < size)).all(axis=1)
        start = start.round().clip(0, size - 1)
        spans = np.hstack([start, np.maximum(stop.round(), start + 1)]).astype(int)[inside]
        tiles = np.flatnonzero(inside)
        order = np.argsort(abs(layer.values[tiles] - layer.neutral), kind="stable")

        tile_at = np.full(self.size_px[::-1], -1, np.int32)
        for (left, top, right, bottom), tile in zip(
            spans[order].tolist(), tiles[order].tolist(), strict=True
        ):
            tile_at[top:bottom, left:right] = tile
        scored = tile_at >= 0
        if layer.screened is not None:
            stripes = np.add.outer(*map(np.arange, tile_at.shape)) // STRIPE_PX % 3 == 0
            scored &= ~(stripes & layer.screened[tile_at])

        pixels = np.array(tissue.convert("L").convert("RGB"))
        colours = layer.ramp(layer.values)[tile_at[scored]]
        pixels[scored] = OPACITY * colours + (1 - OPACITY) * pixels[scored]
        return Image.fromarray(pixels)


def around_tiles(coords: Int64[np.ndarray, "tile 2"], step: float, width: int, height: int) -> Box:
    """Return the box of the tiles with a small margin, within the slide."""
    low, high = coords.min(axis=0), coords.max(axis=0) + step
    margin = 0.03 * (high - low).max()
    x, y = np.maximum(low - margin, 0).tolist()
    right, bottom = np.minimum(high + margin, (width, height)).tolist()
    return x, y, right - x, bottom - y
