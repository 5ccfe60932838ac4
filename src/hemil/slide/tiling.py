"""From an open slide to the tiles on its tissue."""

import math
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, Int64

from hemil.config.slides import MaskSettings, TileSettings
from hemil.errors import HemilError, UnusableSlide
from hemil.slide.colours import is_dark_field
from hemil.slide.grid import TileGrid
from hemil.slide.levels import Pixels
from hemil.slide.reader import SCALE_TOLERANCE, Slide, resize
from hemil.slide.shapes import Mask
from hemil.slide.tissue import find_tissue, otsu

MAX_TILES = 1_000_000
MAX_ENLARGEMENT = 1.2
"""Objectives of one power differ by about this much between scanners."""
MAX_PICTURE_PX = 2560**2
MIN_MASK_MPP = 3.0
_ROUNDING = 0.009


@dataclass(frozen=True)
class Survey:
    """What one look at a whole slide yields."""

    picture: Pixels
    picture_downsample: int
    mask: Mask
    mask_downsample: int
    grid: TileGrid
    notes: list[str]


def tile_slide(
    slide: Slide, tiles: TileSettings, mask: MaskSettings, region: Path | None = None
) -> TileGrid:
    """Return the tiles on a slide's tissue, and inside the outlines in `region` if given."""
    return survey_slide(slide, tiles, mask, region).grid


def tile_size(slide: Slide, tiles: TileSettings) -> int:
    """Return a tile's side in level-0 pixels."""
    wanted = tiles.mpp / slide.mpp
    if wanted * MAX_ENLARGEMENT < 1:
        raise UnusableSlide(
            f"The slide has {slide.mpp:.4g} microns a pixel, too coarse for tiles at "
            f"{tiles.mpp:g}. Scan it at a higher power, or raise `tiles.mpp` for the whole study."
        )
    level, shrink = slide.source(wanted)
    if abs(level.downsample / wanted - 1) <= SCALE_TOLERANCE:
        return round(tiles.size_px * level.downsample)
    # Averaging whole pixels is sharper and faster than resampling by a fraction.
    whole = level.downsample * round(wanted / level.downsample)
    if abs(whole / wanted - 1) <= _ROUNDING:
        return round(tiles.size_px * whole)
    exact = tiles.size_px * wanted
    aligned = shrink * round(exact / shrink)
    return aligned if abs(aligned / exact - 1) <= _ROUNDING else round(exact)


def survey_slide(
    slide: Slide, tiles: TileSettings, mask: MaskSettings, region: Path | None = None
) -> Survey:
    size = tile_size(slide, tiles)
    if size > min(slide.width, slide.height):
        raise UnusableSlide(
            f"The slide is {slide.width} by {slide.height} pixels, and one tile needs {size}. "
            "Check its `mpp`, or lower `tiles.size_px`."
        )
    if region is not None and slide.n_scenes > 1:
        raise UnusableSlide(
            f"The file holds {slide.n_scenes} scenes, and a `mask` does not say which it was drawn "
            "on. Save that one alone: `bfconvert -noflat -series NUMBER IN OUT.ome.tif`."
        )
    notes = list(slide.notes)
    if size < tiles.size_px:
        notes.append(f"Tiles are enlarged from {slide.mpp:.4g} microns a pixel.")

    coarse = _power_of_two(math.sqrt(slide.width * slide.height / MAX_PICTURE_PX))
    step = max(coarse, _power_of_two(MIN_MASK_MPP / slide.mpp))
    width, height = math.ceil(slide.width / step), math.ceil(slide.height / step)
    picture = slide.read_region(0, 0, width * step // coarse, height * step // coarse, coarse)
    tissue, ink_notes = _find_mask(resize(picture, width, height), slide.mpp * step, mask)
    notes += ink_notes

    outline = None
    if region is not None:
        from hemil.slide import outlines  # Shapely is slow to import, and few slides have a mask.

        try:
            outline = outlines.read_outlines(region, slide.bounds, lesions=False)
        except HemilError as error:
            raise UnusableSlide(str(error)) from error
        tissue &= outlines.rasterise(outline, tissue.shape, step)
        if not tissue.any():
            raise UnusableSlide(
                f"No tissue lies inside the outlines in {Path(region).name}. Check that they were "
                "drawn on this slide, in full-resolution pixels."
            )

    coords = choose_tiles(tissue, step, slide.width, slide.height, size, mask.min_tissue)
    if outline is not None:
        # The mask's pixels are too coarse to follow an outline exactly.
        cover = outlines.tile_cover(outline, coords, size)
        coords = coords[cover >= min(mask.min_tissue, cover.max(initial=1e-9))]
    if not len(coords):
        raise UnusableSlide(
            "No tissue fills any part of a whole tile. Lower `tiles.size_px`, or remove the row."
        )
    return Survey(picture, coarse, tissue, step, TileGrid(coords, size, tiles.size_px), notes)


def choose_tiles(
    tissue: Mask, downsample: float, width: int, height: int, size: int, min_tissue: float
) -> Int64[np.ndarray, "tile 2"]:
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
    best = max(shares(row).max() for row in rows)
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


def _find_mask(picture: Pixels, mpp: float, settings: MaskSettings) -> tuple[Mask, list[str]]:
    if is_dark_field(picture):
        raise UnusableSlide(
            "The image is dark where glass is bright, as in fluorescence. Only brightfield H&E "
            "can be used: give this case's H&E scan, or remove the row."
        )
    notes = []
    if settings.method == "otsu":
        tissue = otsu(picture)
    else:
        tissue, ink = find_tissue(picture, mpp)
        if ink.sum() > 0.1 * tissue.sum() > 0:
            share = ink.sum() / (ink.sum() + tissue.sum())
            notes.append(f"Pen or other marks were left out: {share:.0%} of what is on the glass.")
    if not tissue.any():
        raise UnusableSlide(
            "No tissue was found: nothing on the glass has the colours of H&E. Look at the slide; "
            "if it is blank, remove the row, and if it has another stain, try "
            "`mask: {method: otsu}`."
        )
    return tissue, notes


def _power_of_two(at_least: float) -> int:
    return 2 ** max(0, math.ceil(math.log2(at_least)))
