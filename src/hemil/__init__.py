"""From H&E whole-slide images and outcomes to trained models, metrics and heatmaps."""

from typing import TYPE_CHECKING

from hemil.errors import HemilError, UnusableSlide
from hemil.lazy import lazy_names

if TYPE_CHECKING:
    from hemil.api import embed_slide, load_bag, load_encoder, predict, tile_slide
    from hemil.mil import load_model
    from hemil.slide import open_slide

__all__ = [
    "HemilError",
    "UnusableSlide",
    "embed_slide",
    "load_bag",
    "load_encoder",
    "load_model",
    "open_slide",
    "predict",
    "tile_slide",
]

__getattr__ = lazy_names(
    __name__,
    api=["embed_slide", "load_bag", "load_encoder", "predict", "tile_slide"],
    mil=["load_model"],
    slide=["open_slide"],
)
