"""From an open slide to the tiles on its tissue."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from hemil.config.slides import MaskSettings, TileSettings
from hemil.errors import HemilError, UnusableSlide
from hemil.slide.colours import is_dark_field
from hemil.slide.glass import find_glass
from hemil.slide.grid import TileGrid
from hemil.slide.ink import MAX_STROKE_UM
from hemil.slide.lattice import Corners, Lattice
from hemil.slide.levels import Pixels
from hemil.slide.quality import INKED, judge_tiles, tissue_share
from hemil.slide.reader import SCALE_TOLERANCE, Slide, resize
from hemil.slide.shapes import Mask, closed
from hemil.slide.tiles import read_tiles
from hemil.slide.tissue import find_on_glass, otsu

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
    small, lattice = resize(picture, width, height), Lattice(slide, size, step)
    tissue, ink, glass = _find_mask(small, slide.mpp * step, mask)
    if ink.sum() > 0.1 * tissue.sum() > 0:
        share = ink.sum() / (ink.sum() + tissue.sum())
        notes.append(f"Pen or other marks were left out: {share:.0%} of what is on the glass.")
    grid = TileGrid(np.empty((0, 2), np.int64), size, tiles.size_px, glass)
    # Pen beside the tissue costs no tiles.
    under_pen = ink & closed(tissue, MAX_STROKE_UM / (slide.mpp * step)) if ink.any() else ink

    if region is None:
        _refuse_empty(
            tissue,
            "No tissue was found: nothing on the glass has the colours of H&E. Look at the slide; "
            "if it is blank, remove the row; if it is very pale, draw round the tissue and give "
            "that as its `mask`; and if it has another stain, try `mask: {method: otsu}`.",
        )
        coords = lattice.choose(tissue, mask.min_tissue)
    else:
        outline = _Outline(region, lattice, tissue.shape)
        tissue &= outline.pixels
        under_pen = under_pen & outline.pixels
        coords = outline.narrow(lattice.choose(tissue, mask.min_tissue), mask.min_tissue)
        if glass and outline.is_drawn:
            spare = outline.narrow(lattice.choose(outline.pixels, mask.min_tissue), mask.min_tissue)
            spare = spare[lattice.shows_something(small, glass, spare)]
            spare = spare[lattice.shares(ink, spare) < INKED]
            missed = _missed(lattice, replace(grid, coords=spare), tissue, mask.min_tissue)
            tissue |= lattice.paint(missed, tissue.shape) & outline.pixels
            coords = np.unique(np.vstack([coords, missed])[:, ::-1], axis=0)[:, ::-1]
        _refuse_empty(
            tissue,
            f"No tissue lies inside the outlines in {Path(region).name}. Check that they were "
            "drawn on this slide, in full-resolution pixels.",
        )
    if glass:
        coords = coords[lattice.shows_something(small, glass, coords)]
    if not len(coords):
        raise UnusableSlide(
            "No tissue fills any part of a whole tile. Lower `tiles.size_px`, or remove the row."
        )
    n_under_pen = round(np.count_nonzero(under_pen) * (step / size) ** 2)
    grid = replace(grid, coords=np.ascontiguousarray(coords), n_under_pen=n_under_pen)
    return Survey(picture, coarse, tissue, step, grid, notes)


def _refuse_empty(tissue: Mask, reason: str) -> None:
    if not tissue.any():
        raise UnusableSlide(reason)


class _Outline:
    """The part of a slide that the user's `mask` file allows."""

    def __init__(self, path: Path, lattice: Lattice, shape: tuple[int, ...]) -> None:
        # Shapely is slow to import, and few slides have a mask.
        from hemil.slide.outlines import rasterise, read_mask, tile_cover

        try:
            region, self.is_drawn = read_mask(Path(path), lattice.slide.bounds)
        except HemilError as error:
            raise UnusableSlide(str(error)) from error
        self.pixels = rasterise(region, shape, lattice.step)
        self._cover = partial(tile_cover, region, size=lattice.size)

    def narrow(self, coords: Corners, least: float) -> Corners:
        """The mask's pixels are too coarse to follow an outline exactly."""
        cover = self._cover(coords)
        return coords[cover >= min(least, cover.max(initial=1e-9))]


def _missed(lattice: Lattice, grid: TileGrid, tissue: Mask, least: float) -> Corners:
    """Return the tiles that show `least` more tissue at full resolution than the mask has."""
    seen = lattice.shares(tissue, grid.coords)
    grid, seen = replace(grid, coords=grid.coords[seen < least]), seen[seen < least]
    assert grid.glass
    mpp, is_tissue = lattice.slide.mpp * grid.size / grid.size_px, np.zeros(len(seen), bool)
    for rows, tiles in read_tiles(lattice.slide, grid):
        shares = np.array([tissue_share(tile, mpp, grid.glass) for tile in tiles])
        is_tissue[rows] = shares >= np.minimum(seen[rows] + least, 0.9)
        is_tissue[rows] &= ~judge_tiles(tiles, mpp, grid.glass).is_useless
    return grid.coords[is_tissue]


def _find_mask(
    picture: Pixels, mpp: float, settings: MaskSettings
) -> tuple[Mask, Mask, tuple[int, ...] | None]:
    """Return the tissue, the ink, and the glass's colour if tiles are to be checked against it."""
    if is_dark_field(picture):
        raise UnusableSlide(
            "The image is dark where glass is bright, as in fluorescence. Only brightfield H&E "
            "can be used: give this case's H&E scan, or remove the row."
        )
    if settings.method == "otsu":
        return otsu(picture), np.zeros(picture.shape[:2], bool), None
    picture, glass = find_glass(picture, tinted=settings.version > 1)
    tissue, ink = find_on_glass(picture, glass, mpp, settings.version)
    return tissue, ink, tuple(glass.tolist()) if settings.checks_tiles else None


def _power_of_two(at_least: float) -> int:
    return 2 ** max(0, math.ceil(math.log2(at_least)))
