"""Finding tissue in a small picture of a whole slide."""

import cv2
import numpy as np

from hemil.slide.colours import Colours, glass_colour
from hemil.slide.ink import find_ink
from hemil.slide.levels import Pixels
from hemil.slide.shapes import Mask, Pieces, closed

MIN_CHROMA = 0.02
"""About four grey levels between channels: above what JPEG leaves on glass."""
GAP_UM = 70
"""Narrower gaps count as tissue: fat cells, capillaries and small lumina."""
SPECK_UM = 50
"""A piece with less stain than a square of this side is dust."""
INK_MPP = 24
"""Pen is looked for at about this scale, where single nuclei no longer show."""


def otsu(picture: Pixels) -> Mask:
    """Keep what is darker than Otsu's threshold of grey."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    return cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1] > 0


def find_tissue(picture: Pixels, mpp: float) -> tuple[Mask, Mask]:
    """Return the tissue in a picture of `mpp` microns a pixel, and the ink that was left out."""
    glass = glass_colour(picture)
    colours = Colours.of(picture, glass)
    # Noise does not survive a blur, and the blur's halo is not in the sharp picture.
    stained = _stained(colours) & _stained(Colours.of(cv2.blur(picture, (3, 3)), glass))
    stained &= cv2.inRange(picture, (254, 254, 254), (255, 255, 255)) == 0
    ink = _ink(picture, glass, mpp)
    stained &= ~ink

    pieces = Pieces(closed(stained, max(3, GAP_UM / mpp)) & ~ink)
    clearly = stained & (colours.chroma > 2 * MIN_CHROMA) & (colours.chroma > colours.darkness / 4)
    n_clear = pieces.count(clearly)
    return pieces.select((n_clear >= max(4, (SPECK_UM / mpp) ** 2)) & (n_clear > 0.1 * pieces.area)), ink


def _stained(colours: Colours) -> Mask:
    """Mark the hues between red and blue. Shadows, dust and coverslip edges are too grey."""
    darkness, hue = colours.darkness, colours.hue
    coloured = (colours.chroma > MIN_CHROMA) & (colours.chroma > 0.12 * darkness)
    # Only faint haematoxylin is as blue as ink.
    return coloured & (hue > -70) & ((hue < 48) | ((hue < 68) & (darkness < 0.4)))


def _ink(picture: Pixels, glass: np.ndarray, mpp: float) -> Mask:
    height, width = picture.shape[:2]
    factor = max(1, min(round(INK_MPP / mpp), height, width))
    small = cv2.resize(picture, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    colours = Colours.of(small, glass)
    ink = find_ink(colours, _stained(colours), mpp * factor).view(np.uint8)
    return cv2.resize(ink, (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0
