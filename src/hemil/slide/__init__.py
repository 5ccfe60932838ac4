"""Reading slides, finding their tissue, and cutting them into tiles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hemil.slide.files import SLIDE_SUFFIXES, slide_files
from hemil.slide.records import COLOUR_RULE, SlideRecord, read_record

if TYPE_CHECKING:
    from hemil.slide.grid import TileGrid, read_grid
    from hemil.slide.outlines import read_outlines, tile_cover
    from hemil.slide.prepare import prepare_slide
    from hemil.slide.reader import Slide, open_slide
    from hemil.slide.stains import read_stains
    from hemil.slide.tiles import read_tiles
    from hemil.slide.tiling import tile_slide

# Imported on first use: planning a run needs only the names above, and must not wait for
# OpenCV, OpenSlide and Shapely.
_MODULE_OF = {
    "Slide": "reader",
    "TileGrid": "grid",
    "open_slide": "reader",
    "prepare_slide": "prepare",
    "read_grid": "grid",
    "read_outlines": "outlines",
    "read_stains": "stains",
    "read_tiles": "tiles",
    "tile_cover": "outlines",
    "tile_slide": "tiling",
}

__all__ = [
    "COLOUR_RULE",
    "SLIDE_SUFFIXES",
    "Slide",
    "SlideRecord",
    "TileGrid",
    "open_slide",
    "prepare_slide",
    "read_grid",
    "read_outlines",
    "read_record",
    "read_stains",
    "read_tiles",
    "slide_files",
    "tile_cover",
    "tile_slide",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
