"""Finding tissue in a small picture of a whole slide."""

import cv2
import numpy as np

from hemil.slide.colours import Colours, glass_colour
from hemil.slide.ink import find_ink
from hemil.slide.levels import Pixels
from hemil.slide.shapes import Mask, Pieces, closed, grown

MIN_CHROMA = 0.02
"""About four grey levels between channels: above what JPEG leaves on glass."""
GAP_UM = 70
"""Narrower gaps count as tissue: fat cells, capillaries and small lumina."""
FAT_UM = 400
"""Fainter colour and smaller pieces count between tissue that is at most this far apart."""
MIN_PIECE, MIN_SPECK = 0.3 * 100**2, 0.3 * 40**2
"""Chroma times area: well-stained squares of 100 and 40 microns."""
HALO_UM = 500
MIN_CONTRAST = 10
INK_MPP = 24
"""Pen is looked for at about this scale, where single nuclei no longer show."""


def otsu(picture: Pixels) -> Mask:
    """Keep what is darker than Otsu's threshold of grey."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    # Otsu splits any picture in two, even the noise of blank glass.
    if np.ptp(grey) < MIN_CONTRAST:
        return np.zeros(grey.shape, bool)
    return cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1] > 0


def find_tissue(picture: Pixels, mpp: float) -> tuple[Mask, Mask]:
    """Return the tissue in a picture of `mpp` microns a pixel, and the ink that was left out."""
    glass = glass_colour(picture)
    colours = Colours.of(picture, glass)
    blurred = Colours.of(cv2.blur(picture, (3, 3)), glass)
    scanned = cv2.inRange(picture, (254, 254, 254), (255, 255, 255)) == 0
    ink = _ink(picture, glass, mpp)
    # Ink tints the glass beside it.
    usable = scanned & ~ink & ~(grown(ink, HALO_UM / mpp) & (colours.chroma < 0.12))

    # Tinted glass is faint all over; faint tissue is never far from a strand that is not.
    clear = (blurred.chroma > 2.5 * MIN_CHROMA) & (blurred.chroma > 0.5 * blurred.darkness)
    usable &= grown(clear & usable & _stained(blurred), 2 * FAT_UM / mpp) | (blurred.chroma > 0.1)

    def stained(min_chroma: float) -> Mask:
        # Noise does not survive a blur, and the blur's halo is not in the sharp picture.
        return usable & _stained(colours, min_chroma) & _stained(blurred, min_chroma)

    gap = max(3, GAP_UM / mpp)
    tissue = _without_debris(closed(stained(MIN_CHROMA), gap), colours, mpp)
    # Fat is too faint to trust by itself, but not where tissue lies around it.
    fat = closed(stained(MIN_CHROMA / 3), gap) & closed(tissue, FAT_UM / mpp)
    thin_ink = ~_stained(blurred) & (blurred.chroma > 0.12)
    return (tissue | fat) & ~ink & ~thin_ink, ink


def _without_debris(mask: Mask, colours: Colours, mpp: float) -> Mask:
    """Drop the pieces that are grey on the whole, and specks far from any larger piece."""
    pieces = Pieces(mask)
    chroma = pieces.total(colours.chroma)
    coloured = chroma > 0.25 * pieces.total(colours.darkness)
    stain_um2 = chroma * mpp**2 * coloured * (pieces.area >= 4)
    # On a slide with nothing larger, a speck is the specimen.
    enough = np.clip(stain_um2[1:].max(initial=0) / 2, MIN_SPECK, MIN_PIECE)
    large = pieces.select(stain_um2 >= enough)
    near = pieces.count(mask & grown(large, FAT_UM / mpp)) > 0
    return pieces.select(near & coloured)


def _stained(colours: Colours, min_chroma: float = MIN_CHROMA) -> Mask:
    """Mark the hues between red and blue. Shadows, dust and coverslip edges are too grey."""
    darkness, hue = colours.darkness, colours.hue
    # Glue and plastic are faintly tinted, so faint colour must also be pure.
    grey = np.minimum(0.4 * darkness, 0.04 + 0.08 * darkness)
    coloured = (colours.chroma > min_chroma) & (colours.chroma > grey)
    # Haematoxylin alone is as blue as ink, but duller.
    dull = (darkness < 0.4) | (colours.chroma < 0.95 * darkness)
    return coloured & (hue > -70) & ((hue < 48) | ((hue < 68) & dull))


def _ink(picture: Pixels, glass: np.ndarray, mpp: float) -> Mask:
    height, width = picture.shape[:2]
    factor = max(1, min(round(INK_MPP / mpp), height, width))
    small = cv2.resize(picture, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    colours = Colours.of(small, glass)
    ink = find_ink(colours, _stained(colours), mpp * factor).view(np.uint8)
    return cv2.resize(ink, (width, height), interpolation=cv2.INTER_NEAREST_EXACT) > 0
