"""TIFF files of no scanner's own dialect: generic pyramids and OME-TIFF, in any compression."""

import math
import re
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml.ElementTree import fromstring
from openslide import OpenSlide
from tifffile import TIFF, TiffFile, TiffPage, TiffPageSeries

from hemil.errors import UnusableSlide
from hemil.slide.faults import not_colour, unsupported
from hemil.slide.focus import sharpest, show_the_same
from hemil.slide.levels import Pyramid
from hemil.slide.scale import MAX_SKEW, Scale, is_plausible, tiff_scale
from hemil.slide.scanner_formats import open_scanner_format
from hemil.slide.stored_level import downsample_of
from hemil.slide.tiff_level import Planes, TiffLevel, is_colour, what_is_unsupported

MAX_PLANES = 256
OVERVIEW_MPP = 3.0
"""An image this coarse, beside a finer one, shows the whole glass."""
_PREVIEW_NAME = re.compile(
    r"(?<![a-z])(label|macro|overview|preview|thumbnail|map|mask)([ _]?image)?\W*$", re.IGNORECASE
)
# As OME writes them: a name, or RGBA in a signed number.
_PRIMARIES = (("r", "red", "-16776961"), ("g", "green", "16711935"), ("b", "blue", "65535"))


@dataclass
class _Image:
    """One image of a file: a scene, a level of one, or a picture of the label or the glass."""

    number: int
    series: TiffPageSeries
    ome: Element | None

    @property
    def page(self) -> TiffPage:
        return self.series.keyframe

    @property
    def size(self) -> tuple[int, int]:
        return self.page.imagewidth, self.page.imagelength

    @property
    def scale(self) -> Scale | None:
        scale = tiff_scale(self.page, self.ome)
        return scale if is_plausible(scale) else None

    @property
    def is_named_preview(self) -> bool:
        names = [self.series.name, self.page.tags.valueof("PageName", "")]
        names.append(self.page.description[:80].partition("\n")[0])
        return any(_PREVIEW_NAME.search(str(name)) for name in names)

    def planes(self, series: TiffPageSeries) -> list[Planes]:
        """Return the pages of each focal plane of a level: one page, or one a channel."""
        outer = series.axes[: series.axes.index("Y")].replace("S", "")
        numbers = np.arange(len(series))
        if math.prod(shape := series.shape[: len(outer)]) != len(series):
            raise unsupported("A TIFF with several images in one page")
        numbers = numbers.reshape(shape)
        if "C" in outer and series.keyframe.samplesperpixel == 1:
            numbers = np.moveaxis(numbers, outer.index("C"), -1)
            numbers = numbers[..., self._channel_order(numbers.shape[-1])]
        else:
            numbers = numbers[..., None]
        if numbers.size > MAX_PLANES * numbers.shape[-1]:
            raise unsupported(f"An image with more than {MAX_PLANES} planes")
        planes = [
            [series[n] for n in row] for row in numbers.reshape(-1, numbers.shape[-1]).tolist()
        ]
        if not (here := [each for each in planes if None not in each]):
            raise unsupported("An image whose channels are stored in other files")
        return here  # type: ignore[return-value]

    def _channel_order(self, n_channels: int) -> list[int]:
        channels = [] if self.ome is None else self.ome.findall("{*}Channel")
        for key in ("Name", "Color"):
            values = [channel.get(key, "").lower() for channel in channels]
            order = [n for words in _PRIMARIES for n, value in enumerate(values) if value in words]
            if len({values[n] for n in order}) == len(order) == n_channels == 3:
                return order
        return list(range(n_channels))


def open_tiff(path: Path) -> list[Pyramid]:
    """Open each scene in a TIFF file, the largest first. Closing one closes all."""
    with ExitStack() as stack:
        # One file of an OME set is one slide: its neighbours are not opened.
        tiff = stack.enter_context(TiffFile(path, _multifile=False))
        images = _images(tiff)
        main, *others = sorted(images, key=lambda image: -math.prod(image.size))
        scenes = [main, *(image for image in others if _is_scene(path, image, main))]
        if not is_colour(planes := main.planes(main.series)[0]):
            raise not_colour(len(planes) * main.page.samplesperpixel)
        if what := what_is_unsupported(main.page):
            is_plain = main.page.index == 0 and len(scenes) == len(main.series) == 1
            is_plain &= main.page.compression in TIFF.DECOMPRESSORS
            if not (is_plain and OpenSlide.detect_format(path)):
                raise unsupported(what)
            # libtiff knows some colour spaces that we do not.
            return [replace(open_scanner_format(path), mpp_xy=tiff_scale(main.page, main.ome))]
        # Outside OME, the levels of a lone scene may be images of their own.
        loose = [] if tiff.is_ome or len(scenes) > 1 else [e for e in others if e.page.is_reduced]
        pyramids = [each for scene in scenes for each in _open_image(path, scene, loose)]
        close = stack.pop_all().close
        return [replace(pyramid, close=close) for pyramid in pyramids]


def _images(tiff: TiffFile) -> list[_Image]:
    """Return the images that are not named as previews, unless all are."""
    elements = fromstring(tiff.ome_metadata).findall("{*}Image") if tiff.ome_metadata else []
    images = []
    for number, series in enumerate(tiff.series):
        # Images that live in other files shift the numbering, so the name and size must fit too.
        fitting = (
            pixels
            for element in [*elements[number:], *elements[:number]]
            for pixels in element.findall("{*}Pixels")
            if pixels.get("SizeX") == str(series.keyframe.imagewidth)
            and element.get("Name", "") == series.name
        )
        images.append(_Image(number, series, next(fitting, None)))
    return [image for image in images if not image.is_named_preview] or images


def _is_scene(path: Path, image: _Image, main: _Image) -> bool:
    """Tell another scanned region from a copy of `main` or a picture of the label or the glass."""
    if image.page.is_reduced or not is_colour(image.planes(image.series)[0]):
        return False
    ours, theirs = image.scale, main.scale
    is_alike = ours == theirs or (ours and theirs and abs(ours[0] / theirs[0] - 1) <= MAX_SKEW)
    is_large = 8 * math.prod(image.size) >= math.prod(main.size)
    # Writers may store each level as an image of its own, under the scale of the first.
    stored = image.page.tilewidth or 1, image.page.tilelength or 1
    if downsample := downsample_of(image.size, stored, main.size):
        if not is_alike or not (is_large or (ours and image.ome is not None)):
            return False
        base, level = (TiffLevel(path, each.planes(each.series)[0]) for each in (main, image))
        level.downsample = downsample
        if show_the_same(base, level):
            return False
    could_be_scan = (is_large or image.series.is_pyramidal) and (
        image.page.is_tiled == main.page.is_tiled
    )
    if is_alike:
        return could_be_scan or bool(ours and image.ome is not None)
    if ours[0] < OVERVIEW_MPP if ours else could_be_scan:
        scales = (f"{e.scale[0]:.4g} microns a pixel" if e.scale else "none" for e in (main, image))
        raise UnusableSlide(
            f"The file holds scenes with different scales ({' and '.join(scales)}). Choose one and "
            f"save it alone: `bfconvert -noflat -series {main.number} IN OUT.ome.tif` for the "
            f"largest, or `-series {image.number}` for the other."
        )
    return False


def _open_image(path: Path, image: _Image, loose: list[_Image]) -> list[Pyramid]:
    """Open an image's sharpest plane; or each of its pages, if they show different tissue."""
    if what := what_is_unsupported(image.page):
        raise unsupported(what)
    bases = [TiffLevel(path, planes) for planes in image.planes(image.series)]
    chosen, notes = list(range(len(bases))), []
    if set(image.series.axes) & set("ZT") or all(show_the_same(bases[0], b) for b in bases[1:]):
        chosen = [sharpest(bases)]
        note = f"Of {len(bases)} focal planes, number {chosen[0] + 1} is used."
        notes = [note] * (len(bases) > 1)

    copies = [
        image.planes(series)
        for series in (*image.series.levels[1:], *(s for e in loose for s in e.series.levels))
        if series.keyframe.is_tiled
        and (series.keyframe.samplesperpixel, series.keyframe.dtype)
        == (image.page.samplesperpixel, image.page.dtype)
        and not what_is_unsupported(series.keyframe)
    ]
    make = [str(image.page.tags.valueof(tag, "")).strip() for tag in ("Make", "Model")]
    dialect = "ome-tiff" if image.page.parent.is_ome else "generic-tiff"
    pyramids = []
    for number in chosen:
        levels = [TiffLevel(path, each[number]) for each in copies if len(each) == len(bases)]
        pyramid = bases[number].pyramid(levels, tiff_scale(image.page, image.ome))
        pyramids.append(
            replace(pyramid, scanner=" ".join(filter(None, make)) or dialect, notes=notes)
        )
    return pyramids
