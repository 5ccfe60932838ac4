"""The images in a TIFF file, and which of them are scanned regions."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml.ElementTree import fromstring
from tifffile import TiffFile, TiffPage, TiffPageSeries

from hemil.errors import UnusableSlide
from hemil.slide.faults import unsupported
from hemil.slide.focus import show_the_same
from hemil.slide.scale import MAX_SKEW, Scale, is_plausible, tiff_scale
from hemil.slide.stored_level import downsample_of
from hemil.slide.tiff_level import Planes, TiffLevel, is_colour, what_is_unsupported

MAX_PLANES = 256
OVERVIEW_MPP = 3.0
"""An image this coarse, beside a finer one, shows the whole glass."""
MAX_PREVIEW_PX = 5000**2
_PREVIEW_NAME = re.compile(
    r"(?<![a-z])(label|macro|overview|preview|thumbnail|mask)([ _]?image)?\W*$", re.IGNORECASE
)
# As OME writes them: a name, or RGBA in a signed number.
_PRIMARIES = (("r", "red", "-16776961"), ("g", "green", "16711935"), ("b", "blue", "65535"))


@dataclass
class TiffImage:
    """One image of a file: a scene, a level of one, or a picture of the label or the glass."""

    number: int
    levels: list[TiffPageSeries]
    ome: Element | None

    @property
    def series(self) -> TiffPageSeries:
        return self.levels[0]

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
            order = [n for names in _PRIMARIES for n, value in enumerate(values) if value in names]
            if len({values[n] for n in order}) == len(order) == n_channels == 3:
                return order
        return list(range(n_channels))


def list_images(path: Path, tiff: TiffFile) -> list[TiffImage]:
    """Return the images that are not named as previews, unless all are. The largest is first."""
    elements = fromstring(tiff.ome_metadata).findall("{*}Image") if tiff.ome_metadata else []
    images: list[TiffImage] = []
    for number, series in enumerate(tiff.series):
        # Images that live in other files shift the numbering, so the name and size must fit too.
        fitting = (
            pixels
            for element in [*elements[number:], *elements[:number]]
            for pixels in element.findall("{*}Pixels")
            if pixels.get("SizeX") == str(series.keyframe.imagewidth)
            and element.get("Name", "") == series.name
        )
        images += _split_false_levels(path, TiffImage(number, series.levels, next(fitting, None)))
    named = [image for image in images if not image.is_named_preview]
    return sorted(named or images, key=lambda image: -math.prod(image.size))


def _split_false_levels(path: Path, image: TiffImage) -> Iterator[TiffImage]:
    """In a plain TIFF, tifffile takes any image of half the size for a level. Look, to be sure."""
    start = 0
    for n in range(1, len(image.levels)) if image.series.kind == "generic" else ():
        finer, rest = (replace(image, levels=image.levels[first:]) for first in (n - 1, n))
        is_marked = rest.page.is_reduced or rest.page.is_subifd
        if not (is_marked or _is_copy(path, rest, finer)):
            yield replace(image, levels=image.levels[start:n])
            start = n
    yield replace(image, levels=image.levels[start:])


def find_scenes(path: Path, images: list[TiffImage]) -> tuple[list[TiffImage], list[str]]:
    """Return the scanned regions, and a note for each image that is left out on a guess."""
    main, *others = images
    scenes, tissue, notes = [main], [main], []
    for image in others:
        if image.page.is_reduced or not is_colour(image.planes(image.series)[0]):
            continue
        ours, theirs = image.scale, main.scale
        is_alike = abs(ours[0] / theirs[0] - 1) <= MAX_SKEW if ours and theirs else ours == theirs
        if not is_alike and ours and ours[0] >= OVERVIEW_MPP:
            continue
        # Writers may store each level as an image of its own, under the scale of the first.
        if any(_is_copy(path, image, larger) for larger in reversed(tissue)):
            tissue.append(image)
        elif _looks_like_preview(image, main):
            notes.append(
                "An image of {} by {} pixels is taken for a picture of the label or the glass, "
                "and left out.".format(*image.size)
            )
        elif is_alike:
            scenes.append(image)
            tissue.append(image)
        else:
            scales = (f"{e[0]:.4g} microns a pixel" if e else "none" for e in (theirs, ours))
            raise UnusableSlide(
                f"The file holds scenes with different scales ({' and '.join(scales)}). Choose one "
                f"and save it alone: `bfconvert -noflat -series {main.number} IN OUT.ome.tif` for "
                f"the largest, or `-series {image.number}` for the other."
            )
    return scenes, notes


def _is_copy(path: Path, image: TiffImage, larger: TiffImage) -> bool:
    """Whether an image has the shape of `larger` and shows the same, as far as can be seen."""
    stored = image.page.tilewidth or 1, image.page.tilelength or 1
    if not (downsample := downsample_of(image.size, stored, larger.size)):
        return False
    planes = [each.planes(each.series)[0] for each in (larger, image)]
    if not all(map(is_colour, planes)) or any(what_is_unsupported(e.page) for e in (larger, image)):
        return True
    base, level = (TiffLevel(path, each) for each in planes)
    level.downsample = downsample
    return show_the_same(base, level)


def _looks_like_preview(image: TiffImage, main: TiffImage) -> bool:
    # A preview may inherit the scan's resolution tags, but OME gives each image its own scale.
    if (image.scale and image.ome is not None) or (n_px := math.prod(image.size)) > MAX_PREVIEW_PX:
        return False
    if main.page.is_tiled and not image.page.is_tiled:
        return True
    return bool(main.scale) and not image.scale and 8 * n_px < math.prod(main.size)
