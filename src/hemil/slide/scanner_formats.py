"""Scanners' own formats, through OpenSlide."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import numpy as np
from openslide import OpenSlide, OpenSlideCache, OpenSlideError
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from hemil.slide.faults import blame_slide, check_readable, unsupported
from hemil.slide.focus import sharpest
from hemil.slide.levels import Level, Pixels, Pyramid, Window, on_white
from hemil.slide.ndpi_level import ndpi_levels
from hemil.slide.scale import openslide_scale
from hemil.slide.tiff_level import TiffLevel

CACHE_BYTES = 192 << 20
"""Holds a row of stored tiles, so that the next row of tiles does not decode them again."""
# Their levels are plain grids of TIFF tiles. Other vendors' tiles overlap or are offset.
_PLAIN_VENDORS = ("aperio", "philips")
# OpenSlide's messages for sound files that it cannot read.
_LACKING = re.compile(
    "unsupported|not (?:currently )?supported|cannot handle|can't find main image|"
    "bad direction attribute|inconsistent main image|multiple macro images|expected one WSI|"
    "nonzero subblock channel|unrecognized (?:subblock dimension|image format)|must be (?:36|RGB)",
    re.IGNORECASE,
)
_NEWER_COMPRESSIONS = (COMPRESSION.WEBP, COMPRESSION.JPEGXL, COMPRESSION.ZSTD, COMPRESSION.JPEG2000)
_SCANNER_KEYS = (
    *("aperio.ScanScope ID", "tiff.Model", "leica.device-model"),
    *("philips.DICOM_DEVICE_SERIAL_NUMBER", "mirax.NONHIERLAYER_0_SECTION.SCANNER_HARDWARE_ID"),
)


class OpenSlideLevel(Level):
    """A level that OpenSlide decodes, and whose stored tiles it caches."""

    def __init__(self, path: Path, slide: OpenSlide, number: int) -> None:
        self._path, self._slide, self._number = path, slide, number
        self.downsample = slide.level_downsamples[number]
        self.stored: Level | None = None
        """Our own reader of this level, where it has one whose pixels differ from OpenSlide's."""

    def without_finest_wavelets(self) -> Level | None:
        return self.stored and self.stored.without_finest_wavelets()

    def read(self, window: Window, decoded: Mapping[int, Pixels] | None = None) -> Pixels:
        request = (window.x, window.y), self._number, (window.width, window.height)
        with blame_slide(self._path, f"read the slide at x={window.x}, y={window.y}"):
            try:
                image = self._slide.read_region(*request)
            except OpenSlideError:
                # OpenSlide reports a failed disk like a damaged file, and a handle never recovers.
                # Only an error that comes back on a disk that works is the slide's.
                check_readable(self._path)
                self._slide = OpenSlide(self._path)
                image = self._slide.read_region(*request)
        return on_white(np.asarray(image))


def open_if_scanners_own(path: Path) -> Pyramid | None:
    # Of generic TIFFs, OpenSlide misses the OME scale, sub-images and some compressions.
    if (vendor := OpenSlide.detect_format(path)) in (None, "generic-tiff"):
        return None
    if vendor == "hamamatsu" and path.suffix.lower() == ".ndpi":
        return open_scanner_format(path, TiffFile(path))
    if vendor not in _PLAIN_VENDORS:
        return open_scanner_format(path)
    page = (tiff := TiffFile(path)).pages.first
    # Converters keep Aperio's description over pixels that its scanners never write.
    if vendor == "aperio" and (page.bitspersample != 8 or page.compression in _NEWER_COMPRESSIONS):
        tiff.close()
        return None
    return open_scanner_format(path, tiff)


def open_scanner_format(path: Path, tiff: TiffFile | None = None) -> Pyramid:
    """Open a slide with OpenSlide, and bypass it for the levels of `tiff` that we can decode.

    The pyramid takes `tiff` over, and closes it.
    """
    with ExitStack() as stack:
        if tiff is not None:
            stack.enter_context(tiff)
        slide = stack.enter_context(_open(path))
        slide.set_cache(OpenSlideCache(CACHE_BYTES))
        properties = slide.properties
        vendor = properties["openslide.vendor"]
        theirs = [OpenSlideLevel(path, slide, n) for n in range(slide.level_count)]
        levels: list[Level] = list(theirs)
        notes: list[str] = []
        if tiff is not None and vendor == "hamamatsu":
            ours = dict(ndpi_levels(path, tiff, slide))
            levels = [ours.get(number, level) for number, level in enumerate(theirs)]
        elif tiff is not None:
            pages = _level_pages(tiff, slide)
            for number, page in enumerate(pages):
                # Aperio garbles the coarser tiles over a missing one. OpenSlide redraws them all.
                has_gap = vendor == "aperio" and 0 in page.databytecounts
                if not (has_gap and number) and (level := _stored_level(path, page)):
                    level.downsample = slide.level_downsamples[number]
                    level.width, level.height = slide.level_dimensions[number]
                    # OpenSlide converts Aperio's YCbCr JPEG 2000 in its own way.
                    is_ycbcr = page.compression == COMPRESSION.APERIO_JP2000_YCBC
                    if is_ycbcr and not level.holds_rgb_planes():
                        theirs[number].stored = level
                    else:
                        levels[number] = level
                if has_gap:
                    break
            # Each focal plane of an Aperio scan is a level to OpenSlide.
            sizes = [list(group) for _, group in groupby(levels, lambda each: each.downsample)]
            if len(sizes[0]) > 1 and pages:
                number, notes = sharpest([TiffLevel(path, [p]) for p in pages[: len(sizes[0])]])
                levels = [each[number if len(each) == len(sizes[0]) else 0] for each in sizes]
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
            notes=notes,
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


def _stored_level(path: Path, page: TiffPage) -> TiffLevel | None:
    """Open a level for our own decoder, if its colours are of a kind that scanners write."""
    spaces = [PHOTOMETRIC.RGB] + [PHOTOMETRIC.YCBCR] * (page.compression == COMPRESSION.JPEG)
    if (page.samplesperpixel, page.bitspersample) != (3, 8) or page.photometric not in spaces:
        return None
    return TiffLevel(path, [page])
