"""All that is done to one slide before it is embedded: mask, tiles and stain matrix, on disk."""

import logging
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from hemil.config.slides import MaskSettings, StainSettings, TileSettings
from hemil.errors import UnusableSlide
from hemil.slide.grid import read_grid, write_grid
from hemil.slide.levels import Pixels
from hemil.slide.reader import open_slide, resize
from hemil.slide.records import SlideRecord, write_record
from hemil.slide.stains import MAX_PIXELS, fit_stains, write_stains
from hemil.slide.tiles import read_tiles
from hemil.slide.tiling import Survey, survey_slide
from hemil.store import Results, atomic, remove

logger = logging.getLogger(__name__)
OVERVIEW_PX = 2048
N_STAIN_TILES = 48


def prepare_slide(
    path: Path,
    slide_id: str,
    results: Results,
    *,
    tiles: TileSettings,
    mask: MaskSettings,
    mpp: float | None = None,
    region: Path | None = None,
) -> SlideRecord:
    """Write a slide's files under `results`, the record last. An unusable slide gets only that."""
    record = SlideRecord("excluded")
    try:
        with open_slide(path, mpp) as slide:
            record = replace(
                record,
                mpp=slide.mpp,
                width=slide.width,
                height=slide.height,
                bounds=slide.bounds,
                scanner=slide.scanner,
                n_scenes=slide.n_scenes,
            )
            survey = survey_slide(slide, tiles, mask, region)
    except UnusableSlide as error:
        logger.warning(f"Slide '{slide_id}' is excluded. {error}")
        _remove_files(results, slide_id)
        record = replace(record, reason=" ".join(str(error).split()))
    else:
        _remove_files(results, slide_id)
        _write_image(results.mask(slide_id), survey.mask.astype(np.uint8) * 255)
        _write_image(results.overview(slide_id), _overview(survey, slide.width, slide.height))
        write_grid(results.tiles(slide_id), survey.grid)
        tissue_px = int(survey.mask.sum()) * survey.mask_downsample**2
        record = replace(
            record,
            status="ok",
            n_tiles=len(survey.grid.coords),
            size=survey.grid.size,
            size_px=survey.grid.size_px,
            tissue_share=round(min(1, tissue_px / (slide.bounds[2] * slide.bounds[3])), 6),
            notes=list(survey.notes),
            glass=list(survey.grid.glass or ()),
            n_under_pen=survey.grid.n_under_pen,
        )
    write_record(results.record(slide_id), record)
    return record


def prepare_stains(
    path: Path, slide_id: str, results: Results, settings: StainSettings, mpp: float | None = None
) -> None:
    """Write the stain matrix of a tiled slide, fitted to pixels drawn from all over it."""
    grid = read_grid(results, slide_id)
    rng = np.random.default_rng(0)
    sample = replace(grid, coords=rng.permutation(grid.coords)[:N_STAIN_TILES])
    per_tile = 2 * MAX_PIXELS // len(sample.coords)
    places = rng.permutation(grid.size_px**2)[:per_tile]
    with open_slide(path, mpp) as slide:
        pixels = [
            block.reshape(len(block), -1, 3)[:, places] for _, block in read_tiles(slide, sample)
        ]
    fit = fit_stains(np.concatenate(pixels), settings.method)
    write_stains(results.stains(slide_id), fit, settings.method)


def _overview(survey: Survey, width: int, height: int) -> Pixels:
    """Return the picture without its padding, in OpenCV's order of colours."""
    width, height = (max(1, round(side / survey.picture_downsample)) for side in (width, height))
    scale = min(1, OVERVIEW_PX / max(width, height))
    shape = (max(1, round(side * scale)) for side in (width, height))
    return cv2.cvtColor(resize(survey.picture[:height, :width], *shape), cv2.COLOR_RGB2BGR)


def _write_image(path: Path, pixels: np.ndarray) -> None:
    options = {".jpg": [cv2.IMWRITE_JPEG_QUALITY, 80], ".png": []}[path.suffix]
    with atomic(path) as partial:
        # `imwrite` would not raise on a full disk.
        partial.write_bytes(cv2.imencode(path.suffix, pixels, options)[1].tobytes())


def _remove_files(results: Results, slide_id: str) -> None:
    for path_of in (results.record, results.mask, results.overview, results.tiles, results.stains):
        remove(path_of(slide_id))
