"""An ordinary picture as a slide: one level of one stored tile."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path

import imagecodecs
import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.ImageFile import ImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from hemil.slide.colour_spaces import Samples
from hemil.slide.encodings import START_OF_JPEG, Encoded, Plain, Size, decode_jpeg
from hemil.slide.faults import not_colour
from hemil.slide.levels import Pixels, Pyramid, on_white
from hemil.slide.stored_level import StoredLevel, check_stored_size

_PNG_DEPTH_AT = 24


def _through_pillow(kind: type[ImageFile], content: bytes) -> Samples:
    image = kind(BytesIO(content))
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))


# `Image.open` has a limit of its own, which is lower than ours, and Pillow paints over damage.
_KINDS: dict[bytes, tuple[type[ImageFile], Callable[[bytes], Samples]]] = {
    rb"\x89PNG": (PngImageFile, imagecodecs.png_decode),
    START_OF_JPEG: (JpegImageFile, decode_jpeg),
    rb"\0\0\0\x0cjP  ": (Jpeg2KImageFile, imagecodecs.jpeg2k_decode),
    rb"RIFF.{4}WEBP": (WebPImageFile, imagecodecs.webp_decode),
    rb"BM.{4}\0{4}": (BmpImageFile, partial(_through_pillow, BmpImageFile)),
}


class _Picture(StoredLevel):
    def __init__(self, path: Path, size: Size, decode: Callable[[bytes], Samples]) -> None:
        super().__init__(path, size, size, np.array([path.stat().st_size]))
        self._decode_file = decode

    def _load(self, index: int) -> Encoded:
        return Plain(partial(self._decode_file, self._path.read_bytes()), ycbcr=False)

    def _to_rgb(self, samples: Samples) -> Pixels:
        return on_white(samples) if samples.shape[-1] == 4 else samples


def open_picture(path: Path, start: bytes) -> Pyramid | None:
    """Read the header of a file that starts like a picture.

    Its dots an inch are no scale, since they outlive resizing.
    """
    for pattern, (kind, decode) in _KINDS.items():
        if not re.match(pattern, start, re.DOTALL):
            continue
        with path.open("rb") as file:
            header = kind(file)
        n_channels = len(header.getbands())
        if n_channels < 3 and header.mode != "P":
            raise not_colour(n_channels)
        is_deep = kind is PngImageFile and start[_PNG_DEPTH_AT] == 16
        check_stored_size(header.size, n_channels * (2 if is_deep else 1))
        pyramid = _Picture(path, header.size, decode).pyramid([], None)
        return replace(pyramid, scanner=str(kind.format).lower())
    return None
