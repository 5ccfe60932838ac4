"""Looking at tiles at full resolution, for bare glass, ink and blur."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from hemil.slide.colours import STRONG_CHROMA, Colours, has_stain_hue
from hemil.slide.levels import WHITE, Pixels
from hemil.slide.shapes import Mask, closed

N_LINES = 8
"""A tile is first judged by this many of its rows, and by as many points on each."""
BIN_UM = 4
"""A doubtful tile is averaged in bins this wide, in which noise fades and a membrane shows."""
MIN_RELIEF = 4
"""Grey levels by which a bin of tissue is darker than the bins round it."""
FLAT_CHROMA = 0.05
"""Colloid is as flat as glass, so what is flat needs more colour than a stray tint has."""
MIN_STAINED, MIN_TEXTURED = 0.015, 0.06
"""Shares of a tile's bins. A tile that reaches neither is glass."""
INKED, COVERED = 0.1, 0.5
"""Shares of a tile under ink from which it counts as inked, and from which it is left out."""
OPAQUE = 1.5
"""Optical density: a fifth of the light."""
MIN_SHARPNESS = 0.36
"""Change over one micron against change over four. It falls to a quarter as focus is lost."""
MIN_CHANGE = 4
"""In grey levels over four microns. A flatter tile does not show whether it is in focus."""

Tiles = UInt8[np.ndarray, "tile side side 3"]


class Quality(NamedTuple):
    """What each of some tiles shows."""

    is_glass: Bool[np.ndarray, " tile"]
    is_blurred: Bool[np.ndarray, " tile"]
    ink: Float[np.ndarray, " tile"]
    """Share of the tile under pen or marking dye."""

    @property
    def is_useless(self) -> Bool[np.ndarray, " tile"]:
        return self.is_glass | (self.ink >= COVERED)

    def shares(self, n_under_pen: int) -> dict[str, float]:
        """Return the shares of blurred and inked tiles. `n_under_pen` more were never read."""
        n_shown = max(1, np.sum(~self.is_glass))
        return {
            "blurred": float(np.sum(self.is_blurred & ~self.is_glass) / n_shown),
            "inked": float((np.sum(self.ink >= INKED) + n_under_pen) / (n_shown + n_under_pen)),
        }


def judge_tiles(tiles: Tiles, mpp: float, glass: Sequence[int] | None) -> Quality:
    """Judge tiles of `mpp` microns a pixel, from a slide whose glass has the colour `glass`."""
    background = np.array(glass or [WHITE] * 3, np.uint8)
    step = max(1, tiles.shape[1] // N_LINES)
    lines = np.ascontiguousarray(tiles[:, step // 2 :: step])
    points = lines.take(np.arange(step // 2, tiles.shape[2], step), axis=2)
    # As one long row, so that each step is a single call.
    colours = Colours.of(points.reshape(1, -1, 3), background)
    has_hue = has_stain_hue(colours)
    stain = has_hue & (colours.chroma > FLAT_CHROMA) & (colours.darkness > FLAT_CHROMA)
    # Blood and pigment run from red through brown to yellow; green and blue are never tissue.
    ink = ~has_hue & (colours.chroma > np.maximum(STRONG_CHROMA, 0.5 * colours.darkness))
    ink &= (colours.hue > 0) | (colours.hue < -150)
    stain, ink = np.stack([stain, ink]).reshape(2, len(tiles), -1).mean(axis=2)
    fine, coarse = _changes(lines, mpp)
    # Pigment is as dark as black pen, but never flat.
    is_dark = colours.darkness.reshape(len(tiles), -1).min(axis=1) > OPAQUE
    ink[is_dark & (coarse <= MIN_CHANGE)] = 1
    is_glass = np.zeros(len(tiles), bool)
    for row in np.flatnonzero((stain < 0.04) & (ink < INKED)):
        stained, textured = _contents(tiles[row], mpp, background)
        n_stained, n_textured = np.count_nonzero(stained), np.count_nonzero(textured)
        is_glass[row] = max(n_stained / MIN_STAINED, n_textured / MIN_TEXTURED) < stained.size
    return Quality(is_glass, (fine < MIN_SHARPNESS * coarse) & (coarse > MIN_CHANGE), ink)


def tissue_share(tile: Pixels, mpp: float, glass: Sequence[int]) -> float:
    """Return how much of a tile shows tissue, however pale."""
    stained, textured = _contents(tile, mpp, np.array(glass, np.uint8))
    return float(closed(stained | textured, 7).mean())


def _contents(tile: Pixels, mpp: float, glass: np.ndarray) -> tuple[Mask, Mask]:
    """Return the bins of a tile that are stained, and those that stand out in any colour."""
    side = max(4, min(round(BIN_UM / mpp), len(tile) // 8))
    # Compression smears the tissue beside a tile into its margin.
    inner = slice(side, max(2, len(tile) // side - 1) * side)
    bins = cv2.resize(
        tile[inner, inner], None, fx=1 / side, fy=1 / side, interpolation=cv2.INTER_AREA
    )
    relief = cv2.morphologyEx(bins[..., 1], cv2.MORPH_BLACKHAT, np.ones((9, 9), np.uint8))
    textured, colours = relief >= MIN_RELIEF, Colours.of(bins, glass)
    coloured = colours.chroma > np.where(textured, 0.01, FLAT_CHROMA)
    return has_stain_hue(colours) & coloured & (colours.darkness > 0), textured


def _changes(lines: UInt8[np.ndarray, "tile line side 3"], mpp: float) -> list[np.ndarray]:
    """Return how much each tile's green changes over one micron, and over four."""
    green = cv2.extractChannel(lines.reshape(-1, *lines.shape[2:]), 1)
    lag = max(1, min(round(1 / mpp), green.shape[1] // 8))

    def change(over: int) -> np.ndarray:
        steps = cv2.absdiff(green[:, over:], green[:, :-over])
        steps = steps.reshape(len(lines), -1).astype(np.float32)
        return np.sqrt(np.einsum("ij,ij->i", steps, steps) / steps.shape[1])

    return [change(lag), change(4 * lag)]
