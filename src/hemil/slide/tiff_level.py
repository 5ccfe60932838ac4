"""The fast path: a TIFF's stored tiles, decoded directly."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffFrame, TiffPage

from hemil.errors import UnusableSlide
from hemil.slide.faults import blame_slide
from hemil.slide.levels import WHITE, Level, Pixels, Window, on_white

# TIFF keeps a JPEG tile's colour space outside the stream; Adobe's marker puts it back.
_START_OF_JPEG = b"\xff\xd8\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"
_COLOUR_TRANSFORM = {PHOTOMETRIC.RGB: b"\x00", PHOTOMETRIC.YCBCR: b"\x01"}
# OpenSlide paints with Cairo, which interpolates in 128ths of a pixel.
_SUBPIXELS = 128


class TiffLevel(Level):
    """A level held by one colour page, or by three pages of red, green and blue."""

    def __init__(
        self, path: Path, pages: Sequence[TiffPage | TiffFrame], downsample: float
    ) -> None:
        page = pages[0].keyframe
        assert page is not None
        self.downsample = downsample
        self._path, self._page, self._file = path, page, page.parent.filehandle
        self.stored_width = page.tilewidth or page.imagewidth
        self.stored_height = page.tilelength or page.rowsperstrip
        self._n_columns = math.ceil(page.imagewidth / self.stored_width)
        n_tiles = self._n_columns * math.ceil(page.imagelength / self.stored_height)
        separate = page.planarconfig == PLANARCONFIG.SEPARATE
        shape = (len(pages) * (page.samplesperpixel if separate else 1), n_tiles)
        self._offsets = np.array([each.dataoffsets for each in pages], np.int64).reshape(shape)
        self._counts = np.array([each.databytecounts for each in pages], np.int64).reshape(shape)
        if (needed := (self._offsets + self._counts).max()) > self._file.size:
            raise UnusableSlide(
                f"The file is cut short: it has {self._file.size:,} bytes of at least {needed:,}. "
                "Copy it again from its source."
            )

        self._jpeg_head = b""
        plain_colour = shape[0] == 1 and page.samplesperpixel == 3
        if page.compression == COMPRESSION.JPEG and plain_colour:
            transform = _COLOUR_TRANSFORM[PHOTOMETRIC(page.photometric)]
            self._jpeg_head = _START_OF_JPEG + transform + (page.jpegtables or b"")[2:-2]
            sides = math.gcd(self.stored_width, self.stored_height)
            self.shrinks = tuple(shrink for shrink in (1, 2, 4, 8) if sides % shrink == 0)
        else:
            self._decode_segment = page.decode

    @property
    def is_sparse(self) -> bool:
        return not self._counts.all()

    def stored_tiles(self, window: Window) -> list[int]:
        return [index for index, _, _ in self._pieces(window)]

    def read(self, window: Window, decoded: Mapping[int, Pixels] | None = None) -> Pixels:
        (_, width, part_x), (_, height, part_y) = self._spans(window)
        pixels: Pixels = np.full((height, width, 3), WHITE, np.uint8)
        for index, source, target in self._pieces(window):
            stored = decoded[index] if decoded else self.decode(index, window.shrink)
            pixels[target] = stored[source]
        if part_x or part_y:
            # The corner lies between this level's pixels. Interpolate there, as OpenSlide does.
            kernel = np.outer([1 - part_y, part_y], [1 - part_x, part_x])
            pixels = cv2.filter2D(pixels, -1, kernel, anchor=(0, 0))
        return pixels[: window.height, : window.width]

    def decode(self, index: int, shrink: int) -> Pixels:
        row, column = divmod(index, self._n_columns)
        x, y = column * self.stored_width, row * self.stored_height
        width = math.ceil(min(self.stored_width, self._page.imagewidth - x) / shrink)
        height = math.ceil(min(self.stored_height, self._page.imagelength - y) / shrink)
        segments = [
            os.pread(self._file.fileno(), self._counts[plane, index], self._offsets[plane, index])
            for plane in range(len(self._counts))
        ]
        where = f"x={round(x * self.downsample)}, y={round(y * self.downsample)}"
        with blame_slide(self._path, f"decode the stored tile at {where}"):
            if self._jpeg_head:
                pixels = self._decode_jpeg(segments[0], shrink)
            else:
                pixels = self._decode_planes(segments, index)
            if pixels.shape[0] < height or pixels.shape[1] < width:
                raise ValueError("it is smaller than the header says")
        return pixels

    def _decode_jpeg(self, segment: bytes, shrink: int) -> Pixels:
        if not segment.startswith(b"\xff\xd8"):
            raise ValueError("not a JPEG stream")
        stream = self._jpeg_head + segment[2:]
        height, width, _, _ = simplejpeg.decode_jpeg_header(stream)
        if height > self.stored_height or width > self.stored_width:
            raise ValueError("it is larger than the header says")
        # `strict` makes errors of the warnings with which libjpeg paints over damage.
        return simplejpeg.decode_jpeg(
            stream,
            fastdct=False,
            fastupsample=False,
            min_height=math.ceil(height / shrink),
            min_width=math.ceil(width / shrink),
            strict=True,
        )

    def _decode_planes(self, segments: list[bytes], index: int) -> Pixels:
        planes = [
            self._decode_segment(segment, index, jpegtables=self._page.jpegtables)[0]
            for segment in segments
        ]
        pixels = np.concatenate(planes, axis=-1)[0]  # type: ignore[arg-type]
        if pixels.shape[-1] == 3:
            return pixels
        return on_white(pixels, self._page.extrasamples[:1] == (EXTRASAMPLE.ASSOCALPHA,))

    def _spans(self, window: Window) -> list[tuple[int, int, float]]:
        """Return, for x and y, the first pixel needed, how many, and the fraction to shift by."""
        spans = []
        for corner, length in ((window.x, window.width), (window.y, window.height)):
            position = corner / (self.downsample * window.shrink)
            if window.shrink > 1:  # Interpolating would blur more than it does at full size.
                position = round(position)
            start, part = divmod(math.floor(position * _SUBPIXELS), _SUBPIXELS)
            spans.append((start, length + (part > 0), part / _SUBPIXELS))
        return spans

    def _pieces(self, window: Window) -> list[tuple[int, tuple[slice, slice], tuple[slice, slice]]]:
        """Return each stored tile under a window, with the part used and where that goes."""
        (x, width, _), (y, height, _) = self._spans(window)
        columns = _cuts(x, width, self.stored_width, self._page.imagewidth, window.shrink)
        rows = _cuts(y, height, self.stored_height, self._page.imagelength, window.shrink)
        return [
            (index, (source_y, source_x), (target_y, target_x))
            for row, source_y, target_y in rows
            for column, source_x, target_x in columns
            # Scanners leave out the tiles that they did not scan.
            if self._counts[0, index := row * self._n_columns + column]
        ]


# Tiles lie on a lattice, so the same few spans come again and again.
@lru_cache(maxsize=4096)
def _cuts(
    start: int, length: int, step: int, limit: int, shrink: int
) -> list[tuple[int, slice, slice]]:
    """Cut a span at the stored tiles' edges: (tile, its part, the place of that in the span)."""
    step //= shrink
    position, end = max(start, 0), min(start + length, math.ceil(limit / shrink))
    cuts = []
    while position < end:
        tile, inside = divmod(position, step)
        count = min(step - inside, end - position)
        place = position - start
        cuts.append((tile, slice(inside, inside + count), slice(place, place + count)))
        position += count
    return cuts
