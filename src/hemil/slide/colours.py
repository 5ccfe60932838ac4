"""Colour as the mask sees it: hue and strength of optical density, against the slide's glass."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from jaxtyping import Float32

from hemil.slide.levels import WHITE, Pixels
from hemil.slide.stains import optical_density

Plane = Float32[np.ndarray, "height width"]

# From the densities of red, green and blue to: darkness, magenta against green, blue against red.
_AXES = np.array([[1 / 3, 1 / 3, 1 / 3], [-0.5, 1, -0.5], [0.866, 0, -0.866]], np.float32)
MAX_GLASS_CHROMA = 0.06


@dataclass(frozen=True)
class Colours:
    """Optical density in polar form. Hue does not change with the amount of a dye."""

    darkness: Plane
    """Mean density of the three channels, less that of the glass."""
    chroma: Plane
    """Distance from grey, in units of density."""
    hue: Plane
    """Degrees: red is -60, eosin about -25, haematoxylin about 30, blue 70, green 130."""

    @classmethod
    def of(cls, picture: Pixels, glass: np.ndarray) -> Self:
        # Below 8 a channel is mostly noise, which the logarithm would turn into colour.
        levels = np.arange(256, dtype=np.uint8).clip(min=8)
        table = optical_density(levels)[:, None] - optical_density(glass)
        od = cv2.LUT(picture, table[None])
        darkness, magenta, blue = cv2.split(cv2.transform(od, _AXES))
        chroma, hue = cv2.cartToPolar(-magenta, -blue, angleInDegrees=True)
        return cls(darkness, chroma, hue - 180)


def glass_colour(picture: Pixels) -> np.ndarray:
    """Return the commonest pale, flat, nearly grey colour; white if the picture shows no glass."""
    white = np.full(3, WHITE, np.uint8)
    step = max(1, round(np.sqrt(picture.size / 3e5)))
    sample = np.ascontiguousarray(picture[::step, ::step])
    dimmest = sample.min(axis=2)
    # Pure white and black are what scanners put where they did not look.
    scanned = (dimmest < 254) & (sample.max(axis=2) > 30)
    calm = cv2.blur(dimmest, (3, 3))
    flat = cv2.morphologyEx(calm, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) <= 3
    nearly_grey = Colours.of(sample, white).chroma < MAX_GLASS_CHROMA
    pixels = sample[scanned & flat & nearly_grey & (dimmest > 150)]
    bins = (pixels // 8).astype(np.int64) @ [1024, 32, 1]
    commonest = pixels[bins == np.bincount(bins, minlength=1).argmax()]
    if len(commonest) <= 0.01 * scanned.sum():
        return white
    return np.median(commonest, axis=0).round().astype(np.uint8)


def is_dark_field(picture: Pixels) -> bool:
    """Tell fluorescence, which fades into black, from H&E beside black unscanned areas."""
    sample = picture[::3, ::3].reshape(-1, 3).T.copy()
    brightest, dimmest = sample.max(axis=0), sample.min(axis=0)
    scanned = dimmest < 254
    if not scanned.any() or np.median(brightest[scanned]) > 80:
        return False
    lit = scanned & (brightest > np.percentile(brightest[scanned], 10) + 10)
    return bool(lit.any() and (dimmest[lit] > 70).mean() < 0.35)
