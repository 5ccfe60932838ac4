"""Finding tissue in a small picture of a whole slide."""

import cv2
import numpy as np
from jaxtyping import Bool

from hemil.slide.levels import Pixels
from hemil.slide.stains import optical_density

Mask = Bool[np.ndarray, "height width"]


def otsu(picture: Pixels) -> Mask:
    """Keep what is darker than Otsu's threshold of grey."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    return cv2.threshold(grey, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1] > 0


def is_dark_field(picture: Pixels) -> bool:
    """Tell fluorescence, which fades into black, from H&E beside black unscanned areas."""
    sample = picture[::2, ::2].reshape(-1, 3).T.copy()
    brightest, dimmest = sample.max(axis=0), sample.min(axis=0)
    scanned = dimmest < 250
    if not scanned.any() or np.median(brightest[scanned]) > 80 or (dimmest > 150).mean() > 0.9:
        return False
    lit = scanned & (brightest > np.percentile(brightest[scanned], 10) + 10)
    return bool(lit.any() and (dimmest[lit] > 70).mean() < 0.35)


def find_tissue(picture: Pixels, mpp: float) -> tuple[Mask, Mask]:
    """Return the tissue, and the ink that was left out."""
    red, green, blue = cv2.split(optical_density(picture))
    stained = (2 * green - red - blue > 0.04) & (green < 4)
    side = max(1, round(60 / mpp)) | 1
    tissue = cv2.morphologyEx(stained.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((side, side)))
    return tissue > 0, np.zeros_like(stained)
