"""A slide as the pyramid of pictures that OpenSeadragon asks for."""

import math
import weakref
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from hemil.report.frame import Frame
from hemil.slide import open_slide

SIDE_PX = 512


class Pyramid:
    """The slide's bounds, cut into squares at each halving. It reads no label or macro image."""

    def __init__(self, path: Path, mpp: float | None, overview: Path | None) -> None:
        # Closed with the last reference, since a request may still read after the cache lets go.
        closing = ExitStack()
        weakref.finalize(self, closing.close)
        self.slide = closing.enter_context(open_slide(path, mpp))
        self._overview = None
        if overview and overview.exists():
            with Image.open(overview) as picture:
                self._overview = picture.convert("RGB")

    @property
    def n_halvings(self) -> int:
        """How many it takes to fit the slide into one picture."""
        return max(0, math.ceil(math.log2(max(self.slide.bounds[2:]) / SIDE_PX)))

    def picture(self, halvings: int, column: int, row: int) -> Image.Image | None:
        """Return one square, cut short at the slide's edge, or `None` if there is no such."""
        if halvings > self.n_halvings:
            return None
        slide, downsample = self.slide, 2**halvings
        left, top, width, height = slide.bounds
        x, y = column * SIDE_PX * downsample, row * SIDE_PX * downsample
        if x >= width or y >= height:
            return None
        width_px = min(SIDE_PX, math.ceil((width - x) / downsample))
        height_px = min(SIDE_PX, math.ceil((height - y) / downsample))
        # The overview shows a slide at once, even one that has no pyramid of its own.
        overview = self._overview
        if overview and downsample > 1 and downsample >= slide.width / overview.width:
            box = (left + x, top + y, width_px * downsample, height_px * downsample)
            return Frame(box, (width_px, height_px)).cut(overview, slide.width, slide.height)
        return Image.fromarray(
            slide.read_region(left + x, top + y, width_px, height_px, downsample)
        )
