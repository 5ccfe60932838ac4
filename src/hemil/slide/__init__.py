"""Reading slides, finding their tissue, and cutting them into tiles."""

from typing import TYPE_CHECKING

from hemil.lazy import lazy_names
from hemil.slide.discovery import slide_files
from hemil.slide.records import COLOUR_RULE, SlideRecord, read_record

if TYPE_CHECKING:
    from hemil.slide.grid import TileGrid, read_grid
    from hemil.slide.outlines import annotation_problems, read_outlines, tile_cover
    from hemil.slide.prepare import prepare_slide, prepare_stains
    from hemil.slide.quality import Quality, judge_tiles
    from hemil.slide.reader import Slide, open_slide
    from hemil.slide.stains import read_stains
    from hemil.slide.tiles import read_tiles
    from hemil.slide.tiling import tile_slide

__all__ = [
    "COLOUR_RULE",
    "Quality",
    "Slide",
    "SlideRecord",
    "TileGrid",
    "annotation_problems",
    "judge_tiles",
    "open_slide",
    "prepare_slide",
    "prepare_stains",
    "read_grid",
    "read_outlines",
    "read_record",
    "read_stains",
    "read_tiles",
    "slide_files",
    "tile_cover",
    "tile_slide",
]

# Planning a run must not wait for OpenCV, OpenSlide and Shapely.
__getattr__ = lazy_names(
    __name__,
    grid=["TileGrid", "read_grid"],
    outlines=["annotation_problems", "read_outlines", "tile_cover"],
    prepare=["prepare_slide", "prepare_stains"],
    quality=["Quality", "judge_tiles"],
    reader=["Slide", "open_slide"],
    stains=["read_stains"],
    tiles=["read_tiles"],
    tiling=["tile_slide"],
)
