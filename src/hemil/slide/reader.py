"""Opening a slide of any format, and reading regions of it at any scale."""

import math
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from hemil.errors import HemilError, UnusableSlide
from hemil.slide.discovery import UNSUPPORTED_SCANS
from hemil.slide.faults import CONVERT, blame_slide, check_readable, unsupported
from hemil.slide.levels import WHITE, Level, Pixels, Pyramid, Window
from hemil.slide.scale import choose_mpp, is_plausible
from hemil.slide.scanner_formats import open_if_scanners_own
from hemil.slide.scenes import side_by_side
from hemil.slide.tiff_format import open_tiff

SCALE_TOLERANCE = 0.03
"""A level this close to the scale asked for counts as fine enough."""
AREA_RATIO = 1.25
"""Averaging by area prevents aliasing, but blurs needlessly where the size shrinks by less."""
PIECE_PX = 2048
"""Large regions are decoded in pieces of about this side."""
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

# Callers choose how many threads read; OpenCV would add one for each core of the machine.
cv2.setNumThreads(0)


class Slide:
    """An open slide. Positions are level-0 pixels, and reads are thread-safe."""

    def __init__(self, path: Path, pyramid: Pyramid, mpp: float) -> None:
        self.path, self.mpp = path, mpp
        self.width, self.height, self.bounds = pyramid.width, pyramid.height, pyramid.bounds
        self.scanner, self.notes = pyramid.scanner, pyramid.notes
        self.n_scenes, self._pyramid = pyramid.n_scenes, pyramid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pyramid.close()

    def source(self, downsample: float) -> tuple[Level, int]:
        """Return the coarsest level that is fine enough, and how far its decoder may shrink it."""
        limit = downsample * (1 + SCALE_TOLERANCE)
        levels = self._pyramid.levels
        level = next((each for each in levels[::-1] if each.downsample <= limit), levels[0])
        shrink = max((n for n in level.shrinks if level.downsample * n <= limit), default=1)
        return level, shrink

    def read_region(
        self, x: int, y: int, width: int, height: int, downsample: float = 1.0
    ) -> Pixels:
        """Return `width` by `height` pixels that each span `downsample` of level 0, from (x, y)."""
        level, shrink = self.source(downsample)
        ratio = downsample / (level.downsample * shrink)
        # A file in strips is read in bands, or each strip would be decoded many times.
        across = max(PIECE_PX, level.stored_width // shrink)
        piece_width = max(1, math.ceil(across / ratio))
        piece_height = max(1, int(PIECE_PX**2 / across / ratio))
        pixels = np.full((height, width, 3), WHITE, np.uint8)
        for top in range(0, height, piece_height):
            for left in range(0, width, piece_width):
                piece = pixels[top : top + piece_height, left : left + piece_width]
                corner = round(x + left * downsample), round(y + top * downsample)
                if corner[0] < self.width and corner[1] < self.height:
                    h, w = (max(1, round(side * ratio)) for side in piece.shape[:2])
                    source = level.read(Window(*corner, w, h, shrink))
                    piece[:] = resize(source, piece.shape[1], piece.shape[0])
        return pixels


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    if pixels.shape[:2] == (height, width):
        return pixels
    method = cv2.INTER_AREA if pixels.shape[1] > AREA_RATIO * width else cv2.INTER_CUBIC
    return cv2.resize(pixels, (width, height), interpolation=method)


def open_slide(path: Path | str, mpp: float | None = None) -> Slide:
    """Read a slide's header. `mpp` overrides the file's scale."""
    pyramid = open_pyramid(Path(path))
    try:
        return Slide(Path(path), pyramid, choose_mpp(pyramid.mpp_xy, mpp))
    except UnusableSlide:
        pyramid.close()
        raise


def lacks_scale(path: Path) -> bool:
    """Whether a slide opens, yet states no scale that a microscope could have."""
    try:
        pyramid = open_pyramid(path)
    except UnusableSlide:
        return False
    pyramid.close()
    return not is_plausible(pyramid.mpp_xy)


def open_pyramid(path: Path) -> Pyramid:
    with path.open("rb") as file:
        start = file.read(132)
    if path.suffix.lower() == ".mrxs" and not (folder := path.with_suffix("")).is_dir():
        raise HemilError(f"{path} needs its folder {folder}, which is missing. Copy it there.")
    try:
        return _open_by_format(path, start)
    except UnusableSlide:
        # Libraries hide the system's errors. Blame the slide only if it fails twice on a disk
        # that works.
        check_readable(path, n_bytes=1 << 20)
        return _open_by_format(path, start)


def _open_by_format(path: Path, start: bytes) -> Pyramid:
    suffix = path.suffix.lower()
    # Some of these are a TIFF or a JPEG of a preview, with the scan in other files.
    if name := UNSUPPORTED_SCANS.get(suffix):
        raise unsupported(f"The {name} format ({suffix})")
    is_tiff = start.startswith(_TIFF_STARTS)
    with blame_slide(path, "open the slide"):
        # A file may be both DICOM and TIFF.
        if start[128:] == b"DICM" and not (is_tiff and suffix in (".tif", ".tiff")):
            from hemil.slide.dicom_format import open_dicom  # pydicom is slow to import.

            return open_dicom(path)
        if scan := open_if_scanners_own(path):
            return scan
        if suffix == ".mrxs":
            raise ValueError("its folder lacks Slidedat.ini")
        if is_tiff:
            first, *others = scenes = open_tiff(path)
            slides = [Slide(path, scene, math.nan) for scene in scenes]
            return side_by_side(slides, first) if others else first
        from hemil.slide.picture_format import open_picture  # Few studies need these codecs.

        if picture := open_picture(path, start):
            return picture
    if not start:
        raise UnusableSlide("The file is empty. Copy it again from its source.")
    raise UnusableSlide(
        f"The file's format is unknown or unsupported. {CONVERT} "
        "If it has such a format already, copy it again from its source."
    )
