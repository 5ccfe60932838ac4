"""The tiles or strips of a TIFF page, in any layout of colour."""

import math
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffFrame, TiffPage

from hemil.slide.colour_spaces import Samples
from hemil.slide.encodings import Encoded, Jpeg, Jpeg2000, Plain, jpeg_shrinks
from hemil.slide.faults import check_length
from hemil.slide.levels import WHITE, Pixels, on_white
from hemil.slide.stored_level import KEPT_PX, StoredLevel, check_stored_size

Planes = Sequence[TiffPage | TiffFrame]
"""One colour page, or three pages of red, green and blue."""

_JPEG = (COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_JPEG2000 = (
    *(COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB),
    *(COMPRESSION.JPEG2000, COMPRESSION.JPEG_2000_LOSSY),
)
_FULL_RANGE = (0, 255, 128, 255, 128, 255)
_BAND_ROWS = 64


def is_colour(planes: Planes) -> bool:
    page = _keyframe(planes)
    if page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        return len(planes) * page.samplesperpixel == 3
    return page.photometric != PHOTOMETRIC.MASK


def what_is_unsupported(page: TiffPage) -> str | None:
    """Name what `TiffLevel` cannot decode in a colour page."""
    if page.compression not in TIFF.DECOMPRESSORS:
        return f"TIFF compression {getattr(page.compression, 'name', page.compression)}"
    if page.dtype is None or page.dtype.kind not in "uif" or page.dtype == np.int8:
        return f"A TIFF with samples of type {page.dtype}"
    if page.photometric == PHOTOMETRIC.PALETTE:
        return None
    if not isinstance(page.bitspersample, int) or page.bitspersample < 8:
        return f"A TIFF with samples of {page.bitspersample} bits"
    if page.imagedepth > 1:
        return "A TIFF of a volume"
    if page.photometric == PHOTOMETRIC.YCBCR:
        if _is_one_stream(page):
            return None
        if page.compression == COMPRESSION.OJPEG:
            return "A TIFF in old-style JPEG"
        ends = np.reshape(page.tags.valueof("ReferenceBlackWhite", ()), (-1, 2))
        is_full = not len(ends) or tuple(ends[:, 0] / ends[:, 1]) == _FULL_RANGE
        return None if is_full and not page.is_subsampled else "This kind of YCbCr TIFF"
    if page.photometric > PHOTOMETRIC.PALETTE:
        return f"TIFF colour space {getattr(page.photometric, 'name', page.photometric)}"
    return None


def _keyframe(planes: Planes) -> TiffPage:
    assert planes[0].keyframe is not None
    return planes[0].keyframe


def _is_one_stream(page: TiffPage) -> bool:
    is_plain = page.samplesperpixel == 3 and page.planarconfig != PLANARCONFIG.SEPARATE
    return is_plain and page.compression in (*_JPEG, *_JPEG2000)


class TiffLevel(StoredLevel):
    def __init__(self, path: Path, planes: Planes) -> None:
        page = self._page = _keyframe(planes)
        self._file = page.parent.filehandle
        width, height = page.imagewidth, page.imagelength
        stored = page.tilewidth or width, page.tilelength or page.rowsperstrip
        n_tiles = math.ceil(width / stored[0]) * math.ceil(height / stored[1])
        n_apart = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        shape = (len(planes) * n_apart, n_tiles)
        self._offsets = np.array([each.dataoffsets for each in planes], np.int64).reshape(shape)
        self._counts = np.array([each.databytecounts for each in planes], np.int64).reshape(shape)
        self._counts[self._offsets == 0] = 0
        check_length(self._file.size, (self._offsets + self._counts).max())

        assert page.dtype is not None
        self._dtype = page.dtype.newbyteorder(page.parent.byteorder)
        self._in_bands = page.is_final and not page.is_tiled and math.prod(stored) > KEPT_PX
        if self._in_bands:
            stored = self._cut_into_bands(page.samplesperpixel // n_apart)
        check_stored_size(stored, len(planes) * page.samplesperpixel * self._dtype.itemsize)
        super().__init__(path, (width, height), stored, self._counts.sum(axis=0))

        self._is_one_stream, self._by_aperio = _is_one_stream(page), page.parent.is_svs
        self._is_inverted = page.photometric == PHOTOMETRIC.MINISWHITE
        # tifffile converts the JPEG that it is left with, unless each plane is a stream.
        is_converted = page.compression in _JPEG and len(self._counts) == 1
        self.header_says_ycbcr = (
            page.photometric == PHOTOMETRIC.YCBCR
            or page.compression == COMPRESSION.APERIO_JP2000_YCBC
        ) and (self._is_one_stream or not is_converted)
        if not self._is_one_stream:
            self._decode_segment = page.decode
        elif page.compression in _JPEG and page.bitspersample == 8:
            self.shrinks = jpeg_shrinks(stored)

    def _cut_into_bands(self, n_samples: int) -> tuple[int, int]:
        """Take an uncompressed image for thin strips, so that it is never held whole."""
        page = self._page
        row_bytes = page.imagewidth * n_samples * self._dtype.itemsize
        tops = np.arange(0, page.imagelength, _BAND_ROWS)
        firsts = self._offsets[:, :1]
        check_length(self._file.size, firsts.max() + page.imagelength * row_bytes)
        self._offsets = firsts + tops * row_bytes
        self._counts = np.tile(np.diff(tops, append=page.imagelength) * row_bytes, (len(firsts), 1))
        return page.imagewidth, _BAND_ROWS

    def _load(self, index: int) -> Encoded:
        places = zip(self._counts[:, index].tolist(), self._offsets[:, index].tolist(), strict=True)
        segments = [os.pread(self._file.fileno(), count, offset) for count, offset in places]
        stored = self.stored_width, self.stored_height
        if not self._is_one_stream:
            claim = None if self.header_says_ycbcr else False
            return Plain(lambda: self._join(segments, index), claim)
        if self._page.compression in _JPEG:
            return Jpeg(segments[0], stored, self._page.jpegtables or b"", self._by_aperio)
        return Jpeg2000(segments[0], stored)

    def _join(self, segments: list[bytes], index: int) -> Samples:
        page = self._page
        if self._in_bands:
            shape = (self._extent(index)[1], self.width, -1)
            planes = [np.frombuffer(each, self._dtype).reshape(shape) for each in segments]
        else:
            tables = page.jpegtables
            planes = [self._decode_segment(s, index, jpegtables=tables)[0][0] for s in segments]  # type: ignore[index]
        samples = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1)
        return (
            self._palette[samples[..., 0]] if page.photometric == PHOTOMETRIC.PALETTE else samples
        )

    @cached_property
    def _palette(self) -> Samples:
        colours = np.asarray(self._page.colormap).T
        # The standard asks for 16 bits, and some writers give 8.
        return (colours >> 8 if colours.max() > WHITE else colours).astype(np.uint8)

    def _to_rgb(self, samples: Samples) -> Pixels:
        if self._is_inverted:
            return WHITE - samples
        if samples.shape[-1] == 3:
            return samples
        (extra, *_) = self._page.extrasamples or [EXTRASAMPLE.UNASSALPHA]
        if extra == EXTRASAMPLE.UNSPECIFIED:  # Padding, or an alpha that the writer did not name.
            return np.where(samples.any(axis=-1, keepdims=True), samples[..., :3], WHITE)
        return on_white(samples[..., :4], premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)
