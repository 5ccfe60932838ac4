"""The lattice of tiles, laid over a small picture of its slide."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int64

from hemil.errors import UnusableSlide
from hemil.slide.levels import Pixels
from hemil.slide.reader import Slide
from hemil.slide.shapes import Mask

MAX_TILES = 1_000_000
MIN_SHADE = 2
"""Grey levels by which a pixel must be darker than the glass to show anything."""

Corners = Int64[np.ndarray, "tile 2"]


@dataclass(frozen=True)
class Lattice:
    slide: Slide
    size: int
    """Side of a tile in level-0 pixels."""
    step: int
    """Side of one of the picture's pixels in level-0 pixels."""

    def choose(self, mask: Mask, least: float) -> Corners:
        return choose_tiles(mask, self.step, self.slide.width, self.slide.height, self.size, least)

    def shares(self, mask: Mask, coords: Corners, inset: int = 0) -> Float[np.ndarray, " tile"]:
        """Return the share that is marked of each tile's pixels, less `inset` on each side."""
        table, limits = cv2.integral(mask.view(np.uint8)), np.array(mask.shape[::-1])
        start = np.minimum(coords // self.step + inset, limits - 1)
        stop = np.clip(-(-(coords + self.size) // self.step) - inset, start + 1, limits)
        (left, top), (right, bottom) = start.T, stop.T
        counts = table[bottom, right] - table[bottom, left] - table[top, right] + table[top, left]
        return counts / (stop - start).prod(axis=1)

    def shows_something(
        self, picture: Pixels, glass: Sequence[int], coords: Corners
    ) -> Bool[np.ndarray, " tile"]:
        """Mark the tiles in which the picture is not all the shade of the glass."""
        grey, level = (
            cv2.cvtColor(each, cv2.COLOR_RGB2GRAY)
            for each in (picture, np.array([[glass]], np.uint8))
        )
        # The picture blurs a tile's neighbours into its edge.
        inset = self.size // self.step // 12
        return self.shares(grey <= level.item() - MIN_SHADE, coords, inset) > 0

    def paint(self, coords: Corners, shape: tuple[int, ...]) -> Mask:
        """Mark the pixels whose centres lie in the tiles."""
        rows, columns = ((np.arange(n) * self.step + self.step // 2) // self.size for n in shape)
        chosen = np.zeros((rows[-1] + 2, columns[-1] + 2), bool)
        chosen[coords[:, 1] // self.size, coords[:, 0] // self.size] = True
        return chosen[rows][:, columns]


def choose_tiles(
    tissue: Mask, downsample: float, width: int, height: int, size: int, min_tissue: float
) -> Corners:
    """Return the corners, row by row, of the whole tiles that are `min_tissue` tissue or more.

    If the tissue is too small for that, it is measured against the tile that holds most of it.
    """
    # The summed-area table is bilinear within a pixel, so interpolating it gives exact areas.
    table = cv2.integral(tissue.astype(np.uint8))
    xs, ys = (np.arange(side // size + 1) * size / downsample for side in (width, height))

    def shares(row: int) -> Float[np.ndarray, " column"]:
        top, bottom = _interpolate(_interpolate(table, ys[row : row + 2]).T, xs).T
        return np.diff(bottom - top) * (downsample / size) ** 2

    rows = range(len(ys) - 1)
    best = 0.0
    for row in rows:
        if (best := max(best, shares(row).max())) >= min_tissue:
            break
    needed = max(min_tissue if best >= min_tissue else best / 2, 1e-6) - 1e-9
    coords, n_tiles = [], 0
    for row in rows:
        columns = np.flatnonzero(shares(row) >= needed)
        if (n_tiles := n_tiles + len(columns)) > MAX_TILES:
            raise UnusableSlide(
                f"The slide has more than the limit of {MAX_TILES:,} tiles. Check its `mpp`, "
                "or raise `tiles.size_px` or `tiles.mpp`."
            )
        coords.append(np.stack([columns, np.full_like(columns, row)], axis=1))
    return np.concatenate(coords).astype(np.int64) * size


def _interpolate(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the rows of `table` at fractional `positions`."""
    below = positions.astype(int).clip(max=len(table) - 2)
    part = (positions - below).clip(max=1)[:, None]
    return table[below] * (1 - part) + table[below + 1] * part
