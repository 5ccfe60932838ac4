"""A PNG or a JPEG as a slide: one level of one stored tile."""

from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import simplejpeg
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from hemil.slide.colour_spaces import Samples
from hemil.slide.encodings import START_OF_JPEG, Encoded, Plain
from hemil.slide.faults import not_colour
from hemil.slide.levels import Pixels, Pyramid, on_white
from hemil.slide.stored_level import StoredLevel, check_stored_size

PICTURE_STARTS = (b"\x89PNG", START_OF_JPEG)
_PNG_DEPTH_AT = 24


class _Picture(StoredLevel):
    def _load(self, index: int) -> Encoded:
        return Plain(self._decode_file, ycbcr=False)

    def _decode_file(self) -> Samples:
        content = self._path.read_bytes()
        if content.startswith(START_OF_JPEG):
            return simplejpeg.decode_jpeg(content, fastdct=False, fastupsample=False, strict=True)
        return imagecodecs.png_decode(content)

    def _to_rgb(self, samples: Samples) -> Pixels:
        return on_white(samples) if samples.shape[-1] == 4 else samples


def open_picture(path: Path) -> Pyramid:
    """Read a picture's header. Its dots an inch are no scale, since they outlive resizing."""
    with path.open("rb") as file:
        start = file.read(_PNG_DEPTH_AT + 1)
        file.seek(0)
        is_jpeg = start.startswith(START_OF_JPEG)
        # `Image.open` has a limit of its own, which is lower than ours.
        header = (JpegImageFile if is_jpeg else PngImageFile)(file)
    n_channels = len(header.getbands())
    if n_channels < 3 and header.mode != "P":
        raise not_colour(n_channels)
    check_stored_size(header.size, n_channels * (2 if not is_jpeg and start[-1] == 16 else 1))
    level = _Picture(path, header.size, header.size, np.array([path.stat().st_size]))
    return replace(level.pyramid([], None), scanner="jpeg" if is_jpeg else "png")
