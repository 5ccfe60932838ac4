"""TIFF files of no scanner's own dialect: generic pyramids and OME-TIFF, in any compression."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from hemil.errors import UnusableSlide
from hemil.slide.levels import Level, Pyramid
from hemil.slide.scale import tiff_scale
from hemil.slide.tiff_level import TiffLevel

MAX_STORED_PX = 8192**2
CONVERT = "Convert it, for example with `vips tiffsave IN OUT.tif --tile --pyramid`."

Planes = list[TiffPage | TiffFrame]


def open_tiff(path: Path) -> Pyramid:
    """Open the largest image in a TIFF file, with its reduced copies."""
    with ExitStack() as stack:
        # One file of an OME set is one slide: its neighbours are not opened.
        tiff = stack.enter_context(TiffFile(path, _multifile=False))
        number, series = max(enumerate(tiff.series), key=lambda item: _area(item[1].keyframe))
        base = series.keyframe
        _check_layout(base, n_planes=len(_planes(series)))
        images = {_area(level.keyframe): _planes(level) for level in series.levels}
        if not tiff.is_ome:
            for other in tiff.series:
                for level in other.levels:
                    if level.keyframe.is_reduced:
                        images.setdefault(_area(level.keyframe), _planes(level))
        levels: list[Level] = []
        for _, planes in sorted(images.items(), reverse=True):
            page = planes[0].keyframe
            if page is base or (page is not None and _is_reduced_copy(page, base)):
                ratios = base.imagewidth / page.imagewidth, base.imagelength / page.imagelength
                levels.append(TiffLevel(path, planes, sum(ratios) / 2))
        n_scans = sum(other.keyframe.is_tiled and other.is_pyramidal for other in tiff.series)
        make = [str(base.tags.valueof(tag, "")).strip() for tag in ("Make", "Model")]
        return Pyramid(
            levels=levels,
            width=base.imagewidth,
            height=base.imagelength,
            bounds=(0, 0, base.imagewidth, base.imagelength),
            mpp_xy=tiff_scale(tiff, base, number),
            scanner=" ".join(filter(None, make)) or ("ome-tiff" if tiff.is_ome else "generic-tiff"),
            notes=[f"The file holds {n_scans} scans; only the largest is used."] * (n_scans > 1),
            close=stack.pop_all().close,
        )


def _area(page: TiffPage) -> int:
    return page.imagewidth * page.imagelength


def _planes(series: TiffPageSeries) -> Planes:
    """Return the pages of the first focal plane: one, or one a channel."""
    channel_axes = "C" if series.keyframe.samplesperpixel == 1 else ""
    outer = series.axes[: series.axes.index("Y")].replace("S", "")
    numbers = np.arange(len(series)).reshape(series.shape[: len(outer)])
    chosen = numbers[tuple(slice(None) if axis in channel_axes else 0 for axis in outer)]
    pages = [series[int(number)] for number in np.ravel(chosen)]
    if any(page is None for page in pages):
        raise UnusableSlide(f"Some channels are stored in other files. {CONVERT}")
    return [page for page in pages if page is not None]


def _is_reduced_copy(page: TiffPage, base: TiffPage) -> bool:
    """Tell a pyramid's level from a picture of the label or of the whole glass."""
    height = page.imagewidth * base.imagelength / base.imagewidth
    return (
        page.is_tiled
        and (page.samplesperpixel, page.dtype) == (base.samplesperpixel, base.dtype)
        and abs(height - page.imagelength) <= 1 + base.imagelength / base.imagewidth
    )


def _check_layout(page: TiffPage, n_planes: int) -> None:
    n_channels = n_planes * page.samplesperpixel
    colour = (
        n_planes == 3
        or page.photometric == PHOTOMETRIC.RGB
        or (page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG)
    )
    if not (colour and n_channels in (3, 4) and page.bitspersample == 8):
        raise UnusableSlide(
            f"The image is not 8-bit RGB: it has {n_channels} channel(s) of {page.bitspersample} "
            "bits, as fluorescence scans do. Remove the row, or export the H&E scan as 8-bit RGB."
        )
    if page.compression not in TIFF.DECOMPRESSORS:
        raise UnusableSlide(f"TIFF compression {page.compression!r} cannot be read. {CONVERT}")
    stored_px = page.tilewidth * page.tilelength or page.imagewidth * page.rowsperstrip
    if stored_px > MAX_STORED_PX:
        raise UnusableSlide(
            f"The image is stored in pieces of {stored_px:,} pixels, "
            f"and at most {MAX_STORED_PX:,} are read at once. {CONVERT}"
        )
