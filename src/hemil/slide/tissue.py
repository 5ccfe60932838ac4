"""Finding tissue in a small picture of a whole slide."""

from typing import NamedTuple

import cv2
import numpy as np

from hemil.slide.colours import MIN_CHROMA, STRONG_CHROMA, Colours, has_stain_hue
from hemil.slide.dry_ink import find_dry_ink
from hemil.slide.glass import find_glass
from hemil.slide.ink import find_ink
from hemil.slide.levels import Pixels
from hemil.slide.pigment import find_pigment
from hemil.slide.shapes import Mask, Pieces, closed, grown

MIN_DARKNESS = 0.015
"""About four grey levels below the glass."""
GAP_UM = 70
"""Narrower gaps count as tissue: fat cells, capillaries and small lumina."""
FAT_UM = 400
"""Fainter colour and smaller pieces count between tissue that is at most this far apart."""
MIN_PIECE, MIN_SPECK = 0.2 * 100**2, 0.2 * 40**2
"""Chroma times area: well-stained squares of 100 and 40 microns."""
HALO_UM = 500
"""Ink tints the glass this far around it."""
INK_MPP = 24
"""Pen is looked for at about this scale, where single nuclei no longer show."""
MIN_CONTRAST = 10


def otsu(picture: Pixels) -> Mask:
    """Keep what is darker than Otsu's threshold of grey."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    # Otsu splits any picture in two, even the noise of blank glass.
    if np.ptp(grey) < MIN_CONTRAST:
        return np.zeros(grey.shape, bool)
    return cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1] > 0


class Found(NamedTuple):
    tissue: Mask
    ink: Mask
    """The marks that were left out."""


def find_tissue(picture: Pixels, mpp: float, version: int = 2) -> Found:
    """Return what lies on the glass in a picture of `mpp` microns a pixel."""
    return find_on_glass(*find_glass(picture, tinted=version > 1), mpp, version)


def find_on_glass(picture: Pixels, glass: np.ndarray, mpp: float, version: int) -> Found:
    """Like `find_tissue`, where the glass is known to have the colour `glass` all over."""
    sharp, blurred = Colours.of(picture, glass), Colours.of(cv2.blur(picture, (3, 3)), glass)
    ink, pigment = _marks(picture, sharp, glass, mpp, version)
    has_hue = has_stain_hue(blurred)
    # Noise does not survive a blur, and the blur's halo is not in the sharp picture.
    stained = has_hue & has_stain_hue(sharp) & ~ink
    chroma = np.minimum(sharp.chroma, blurred.chroma)
    strong = chroma > STRONG_CHROMA

    stained &= cv2.inRange(picture, (254, 254, 254), (255, 255, 255)) == 0
    stained &= strong | ~grown(ink, HALO_UM / mpp)
    # Tinted glass is faint all over; faint tissue is never far from a strand that is not.
    clear = stained & (chroma > 2.5 * MIN_CHROMA) & (chroma > 0.5 * blurred.darkness)
    stained &= strong | grown(clear, 2 * FAT_UM / mpp)

    gap = max(3, GAP_UM / mpp)
    tissue = _without_debris(closed(stained & (chroma > MIN_CHROMA), gap), sharp, mpp)
    # Fat is too faint to trust by itself, but not where tissue lies around it.
    membranes = stained & (sharp.darkness > MIN_DARKNESS)
    tissue |= closed(membranes, gap) & closed(tissue, FAT_UM / mpp)
    tissue |= _holes_in_fat(tissue, strong, mpp)
    thin_ink = ~has_hue & (blurred.chroma > STRONG_CHROMA)
    tissue &= ~thin_ink
    if pigment.any():
        tissue |= closed(pigment & (blurred.darkness > 0.1), gap)
    return Found(tissue & ~ink, ink)


def _without_debris(mask: Mask, colours: Colours, mpp: float) -> Mask:
    """Drop the pieces that are grey on the whole, and specks far from any larger piece."""
    pieces = Pieces(mask)
    chroma = pieces.total(colours.chroma)
    # A piece too large to be dust may be dully stained.
    purity = np.where(pieces.area * mpp**2 > 1000**2, 0.15, 0.25)
    coloured = (chroma > purity * pieces.total(colours.darkness)) & (pieces.area >= 4)
    plain_stain = coloured * pieces.total(colours.chroma, above=2 * MIN_CHROMA) * mpp**2
    # On a slide with nothing larger, a speck is the specimen.
    large = plain_stain >= np.clip(plain_stain.max() / 2, MIN_SPECK, MIN_PIECE)
    near = pieces.count(mask & grown(pieces.select(large), FAT_UM / mpp)) > 0
    return pieces.select(near & coloured & (chroma * mpp**2 > MIN_SPECK / 3))


def _holes_in_fat(tissue: Mask, strong: Mask, mpp: float) -> Mask:
    """Return the small holes in faint tissue. Those in dense tissue are lumina or tears."""
    holes = Pieces(~tissue)
    side = round(FAT_UM / mpp) | 1
    dense = cv2.blur(strong.view(np.uint8) * np.uint8(100), (side, side)) > 20
    small = holes.area < (1.5 * FAT_UM / mpp) ** 2
    return holes.select(small & holes.enclosed & (holes.count(dense & ~tissue) < holes.area / 2))


def _marks(
    picture: Pixels, colours: Colours, glass: np.ndarray, mpp: float, version: int
) -> tuple[Mask, Mask]:
    """Return the pen, and the blood and pigment that have its colours."""
    height, width = picture.shape[:2]
    if (factor := max(1, min(round(INK_MPP / mpp), height, width))) > 1:
        shrink, mpp = 1 / factor, mpp * factor
        small = cv2.resize(picture, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        colours = Colours.of(small, glass)
    stained = has_stain_hue(colours)
    ink = find_ink(colours, stained, mpp)
    pigment = np.zeros_like(ink)
    if version > 1:
        dry, streaky = find_dry_ink(colours, ink, picture, mpp)
        pigment = find_pigment(ink | dry, colours, stained, picture, mpp) & ~streaky
        ink = (ink | dry | streaky) & ~pigment

    def enlarged(mask: Mask) -> Mask:
        nearest = cv2.INTER_NEAREST_EXACT
        return cv2.resize(mask.view(np.uint8), (width, height), interpolation=nearest).view(bool)

    return enlarged(ink), enlarged(pigment)
