"""The lettering of a heatmap: captions, colour bars and the scale bar."""

import math
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hemil.report.layers import Layer

INK, FAINT, ALARM = "#1c2430", "#5b6675", "#b3261e"
KEY_PX = 70
"""The height of a colour bar with its lettering."""


@cache
def _font(size_px: int) -> ImageFont.FreeTypeFont:
    """Return matplotlib's own font, the same on every machine, without its slow import."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("matplotlib is not installed")
    path = Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(path, size_px, layout_engine=ImageFont.Layout.BASIC)


def letter(
    picture: Image.Image,
    xy: tuple[int, int],
    text: str,
    width_px: int,
    *,
    size_px: int = 18,
    colour: str = INK,
    anchor: str = "la",
) -> None:
    """Write one line, losing its middle if it is wider than `width_px`."""
    font = _font(size_px)
    whole = line = " ".join(text.split())
    kept = min(len(whole) // 2, width_px)
    while font.getlength(line) > width_px and kept > 1:
        kept -= 1
        line = f"{whole[:kept]}…{whole[-kept:]}"
    ImageDraw.Draw(picture).text(xy, line, fill=colour, font=font, anchor=anchor)


def colour_bars(
    picture: Image.Image, xy: tuple[int, int], width_px: int, pitch_px: int, layers: Iterable[Layer]
) -> None:
    """Draw the layers' keys, `pitch_px` apart."""
    x, y = xy
    for layer in layers:
        letter(picture, (x, y), layer.title, pitch_px - 10)
        colours = layer.ramp(np.tile(np.linspace(0, 1, width_px), (16, 1)))
        picture.paste(Image.fromarray(colours), (x, y + 28))
        for half, (tick, anchor) in enumerate(zip(layer.ticks, ("la", "ma", "ra"), strict=True)):
            place = (x + half * width_px // 2, y + 48)
            letter(picture, place, tick, width_px // 2 - 4, size_px=16, colour=FAINT, anchor=anchor)
        x += pitch_px


def scale_bar(picture: Image.Image, xy: tuple[int, int], width_px: int, mpp: float) -> None:
    """Draw the longest round length that fits, for a picture of `mpp` microns a pixel."""
    x, y = xy
    most_um = width_px * mpp
    decade = 10.0 ** math.floor(math.log10(most_um))
    length_um = max(digit * decade for digit in (1, 2, 5) if digit * decade <= most_um)
    text = f"{length_um / 1000:g} mm" if length_um >= 1000 else f"{length_um:g} µm"
    letter(picture, xy, text, width_px)
    picture.paste(INK, (x, y + 32, x + round(length_um / mpp), y + 40))
