"""Scanners' own formats, through OpenSlide."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import cast

import numpy as np
from openslide import OpenSlide, OpenSlideCache, OpenSlideError
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from hemil.slide.faults import blame_slide, check_readable, unsupported
from hemil.slide.focus import sharpest
from hemil.slide.levels import Level, Pixels, Pyramid, Window, on_white
from hemil.slide.scale import openslide_scale
from hemil.slide.tiff_level import TiffLevel

CACHE_BYTES = 192 << 20
"""Holds a row of stored tiles, so that the next row of tiles does not decode them again."""
# Their levels are plain grids of TIFF tiles. Other vendors' tiles overlap or are offset.
_PLAIN_VENDORS = ("aperio", "philips")
_LACKING = re.compile(
    "unsupported|not (?:currently )?supported|cannot handle|can't find main image", re.IGNORECASE
)
_SCANNER_KEYS = (
    *("aperio.ScanScope ID", "tiff.Model", "leica.device-model"),
    *("philips.DICOM_DEVICE_SERIAL_NUMBER", "mirax.NONHIERLAYER_0_SECTION.SCANNER_HARDWARE_ID"),
)


class OpenSlideLevel(Level):
    """A level that OpenSlide decodes, and whose stored tiles it caches."""

    def __init__(self, path: Path, slide: OpenSlide, number: int) -> None:
        self._path, self._slide, self._number = path, slide, number
        self.downsample = slide.level_downsamples[number]

    def read(self, window: Window, decoded: Mapping[int, Pixels] | None = None) -> Pixels:
        request = (window.x, window.y), self._number, (window.width, window.height)
        with blame_slide(self._path, f"read the slide at x={window.x}, y={window.y}"):
            try:
                image = self._slide.read_region(*request)
            except OpenSlideError:
                # OpenSlide words a failed disk like a damaged file, and a handle never recovers.
                # Only an error that comes back on a disk that works is the slide's.
                check_readable(self._path)
                self._slide = OpenSlide(self._path)
                image = self._slide.read_region(*request)
        return on_white(np.asarray(image))


def open_scanner_format(path: Path) -> Pyramid:
    """Open a slide with OpenSlide, and bypass it for the levels whose tiles we can decode."""
    with ExitStack() as stack:
        slide = stack.enter_context(_open(path))
        slide.set_cache(OpenSlideCache(CACHE_BYTES))
        properties = slide.properties
        vendor = properties["openslide.vendor"]
        through_openslide = [OpenSlideLevel(path, slide, n) for n in range(slide.level_count)]
        levels: list[Level] = [*through_openslide]
        if vendor in _PLAIN_VENDORS:
            tiff = stack.enter_context(TiffFile(path))
            for number, page in enumerate(_level_pages(tiff, slide)):
                if _decodes_like_openslide(page):
                    level = levels[number] = TiffLevel(path, [page])
                    level.downsample = slide.level_downsamples[number]
                    level.width, level.height = slide.level_dimensions[number]
                # Aperio garbles the coarser tiles over a missing one. OpenSlide redraws them all.
                if vendor == "aperio" and 0 in page.databytecounts:
                    levels[max(1, number) :] = through_openslide[max(1, number) :]
                    break
            # Each focal plane of an Aperio scan is a level to OpenSlide.
            planes = [each for each in levels if each.downsample == 1]
            if len(planes) > 1 and all(isinstance(each, TiffLevel) for each in planes):
                levels[: len(planes)] = [planes[sharpest(cast(list[TiffLevel], planes))]]
        width, height = slide.dimensions
        whole = {"x": 0, "y": 0, "width": width, "height": height}
        x, y, w, h = (int(properties.get(f"openslide.bounds-{k}", v)) for k, v in whole.items())
        model = next((properties[key] for key in _SCANNER_KEYS if key in properties), "")
        return Pyramid(
            levels=levels,
            width=width,
            height=height,
            bounds=(x, y, w, h),
            mpp_xy=openslide_scale(properties),
            scanner=f"{vendor} {model}".strip(),
            close=stack.pop_all().close,
        )


def _open(path: Path) -> OpenSlide:
    try:
        return OpenSlide(path)
    except OpenSlideError as error:
        if _LACKING.search(cause := str(error).replace(str(path), "")):
            raise unsupported(f"This kind of {path.suffix} file ({cause})") from error
        raise


def _level_pages(tiff: TiffFile, slide: OpenSlide) -> list[TiffPage]:
    """Return the page of each of OpenSlide's levels, or none if they do not pair up."""
    pages = [page for page in tiff.pages if isinstance(page, TiffPage) and page.is_tiled]
    # Philips pads each level to whole tiles, and OpenSlide leaves the padding out.
    paired = len(pages) == slide.level_count and all(
        abs(page.imagewidth - width) <= page.tilewidth
        and abs(page.imagelength - height) <= page.tilelength
        for page, (width, height) in zip(pages, slide.level_dimensions, strict=True)
    )
    return pages if paired else []


def _decodes_like_openslide(page: TiffPage) -> bool:
    if (page.samplesperpixel, page.bitspersample, page.imagedepth) != (3, 8, 1):
        return False
    if page.compression == COMPRESSION.JPEG:
        return page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    # OpenSlide converts the colours of Aperio's YCbCr JPEG 2000 in its own way.
    return (
        page.photometric == PHOTOMETRIC.RGB and page.compression != COMPRESSION.APERIO_JP2000_YCBC
    )
