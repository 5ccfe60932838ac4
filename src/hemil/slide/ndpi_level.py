"""Hamamatsu NDPI: each level is one huge JPEG, with a table of its restart intervals."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from openslide import OpenSlide
from tifffile import TiffFile, TiffPage

from hemil.slide.colour_spaces import Samples
from hemil.slide.encodings import END_OF_IMAGE, Encoded, Plain, decode_jpeg
from hemil.slide.stored_level import StoredLevel

_LENS_TAG, _FOCAL_PLANE_TAG = 65421, 65424
_RESTART_INTERVAL = re.compile(rb"\xff\xdd\x00\x04..", re.DOTALL)
_STACKED = 8


class NdpiLevel(StoredLevel):
    """A page, shrunk by `factor` in the decoder. A stored tile is a stack of restart intervals."""

    def __init__(self, path: Path, page: TiffPage, factor: int) -> None:
        self._file = page.parent.filehandle
        # Each interval is decoded as a JPEG of its own, as in OpenSlide.
        self._header = _RESTART_INTERVAL.sub(b"", page.jpegheader or b"")
        self._interval = page.tilewidth // factor, page.tilelength // factor
        shape = -1, page.imagewidth // page.tilewidth
        self._offsets = np.reshape(page.dataoffsets, shape)
        self._counts = np.reshape(page.databytecounts, shape)
        super().__init__(
            path,
            (page.imagewidth // factor, page.imagelength // factor),
            (self._interval[0], _STACKED * self._interval[1]),
            np.add.reduceat(self._counts, range(0, len(self._counts), _STACKED)).ravel(),
        )

    def _load(self, index: int) -> Encoded:
        row, column = divmod(index, self._n_columns)
        stack = slice(row * _STACKED, (row + 1) * _STACKED), column
        places = zip(self._counts[stack].tolist(), self._offsets[stack].tolist(), strict=True)
        intervals = [os.pread(self._file.fileno(), *place) for place in places]
        return Plain(lambda: np.vstack(list(map(self._decode_interval, intervals))), ycbcr=False)

    def _decode_interval(self, interval: bytes) -> Samples:
        return decode_jpeg(b"".join([self._header, interval[:-2], END_OF_IMAGE]), self._interval)


def ndpi_levels(path: Path, tiff: TiffFile, slide: OpenSlide) -> Iterator[tuple[int, NdpiLevel]]:
    """Yield, by number, those of OpenSlide's levels that we can decode to the same pixels."""
    pages = [
        page
        for page in tiff.pages
        if isinstance(page, TiffPage)
        and page.tags.valueof(_LENS_TAG, 0) > 0  # The picture of the glass has -1.
        and not page.tags.valueof(_FOCAL_PLANE_TAG)
    ]
    for number, size in enumerate(slide.level_dimensions):
        # OpenSlide fills the gaps in the pyramid by shrinking the next finer page.
        page = min((p for p in pages if p.imagewidth >= size[0]), key=lambda p: p.imagewidth)
        factor = page.imagewidth // size[0]
        is_exact = (size[0] * factor, size[1] * factor) == (page.imagewidth, page.imagelength)
        if is_exact and slide.level_downsamples[number].is_integer() and _has_table(page):
            level = NdpiLevel(path, page, factor)
            level.downsample = slide.level_downsamples[number]
            yield number, level


def _has_table(page: TiffPage) -> bool:
    """Whether the table of intervals is whole and right: in older files it overflows at 4 GB."""
    if not page.jpegheader or page.samplesperpixel != 3 or page.imagewidth % page.tilewidth:
        return False
    n_intervals = page.imagewidth // page.tilewidth * math.ceil(page.imagelength / page.tilelength)
    if len(page.dataoffsets) != n_intervals or min(page.databytecounts) <= 2:
        return False
    place = page.databytecounts[-1] + 2, page.dataoffsets[-1] - 2
    last = os.pread(page.parent.filehandle.fileno(), *place)
    return bool(re.fullmatch(rb"\xff[\xd0-\xd7].*\xff\xd9", last, re.DOTALL))
