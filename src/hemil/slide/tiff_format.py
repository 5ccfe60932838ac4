"""TIFF files of no scanner's own dialect: generic pyramids and OME-TIFF, in any compression."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from openslide import OpenSlide
from tifffile import TIFF, TiffFile

from hemil.slide.faults import not_colour, unsupported
from hemil.slide.focus import sharpest, show_the_same
from hemil.slide.levels import Pyramid
from hemil.slide.scale import tiff_scale
from hemil.slide.scanner_formats import open_scanner_format
from hemil.slide.tiff_images import TiffImage, find_scenes, list_images
from hemil.slide.tiff_level import TiffLevel, is_colour, what_is_unsupported


def open_tiff(path: Path) -> list[Pyramid]:
    """Open each scene in a TIFF file, the largest first. Closing one closes all."""
    with ExitStack() as stack:
        # One file of an OME set is one slide: its neighbours are not opened.
        tiff = stack.enter_context(TiffFile(path, _multifile=False))
        main, *others = images = list_images(path, tiff)
        if not is_colour(planes := main.planes(main.series)[0]):
            raise not_colour(len(planes) * main.page.samplesperpixel)
        scenes, notes = find_scenes(path, images)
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
        return [replace(each, close=close, notes=each.notes + notes) for each in pyramids]


def _open_image(path: Path, image: TiffImage, loose: list[TiffImage]) -> list[Pyramid]:
    """Open an image's sharpest plane; or each of its pages, if they show different tissue."""
    if what := what_is_unsupported(image.page):
        raise unsupported(what)
    bases = [TiffLevel(path, planes) for planes in image.planes(image.series)]
    chosen, notes = list(range(len(bases))), list[str]()
    is_stack = image.ome is not None and "Z" in image.series.axes
    if is_stack or all(show_the_same(bases[0], b) for b in bases[1:]):
        number, notes = sharpest(bases)
        chosen = [number]

    copies = [
        image.planes(series)
        for series in (*image.levels[1:], *(s for each in loose for s in each.levels))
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
