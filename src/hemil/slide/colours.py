"""Colour as the mask sees it: hue and strength of optical density, against the slide's glass."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from jaxtyping import Float32

from hemil.slide.levels import Pixels
from hemil.slide.shapes import Box, Mask
from hemil.slide.stains import optical_density

Plane = Float32[np.ndarray, "height width"]

# From the densities of red, green and blue to: darkness, magenta against green, blue against red.
_AXES = np.array([[1 / 3, 1 / 3, 1 / 3], [-0.5, 1, -0.5], [0.866, 0, -0.866]], np.float32)
_OPPOSED = _AXES * np.array([[1], [-1], [-1]], np.float32)
# Below 8 a channel is mostly noise, which the logarithm would turn into colour.
_DENSITIES = optical_density(np.arange(256, dtype=np.uint8).clip(min=8))[:, None]
STRIP_PX = 1 << 15
STRONG_CHROMA = 0.12
MIN_CHROMA = 0.02
"""About four grey levels between channels: above what JPEG leaves on glass."""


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
        table = _DENSITIES - optical_density(glass)
        planes = np.empty((3, *picture.shape[:2]), np.float32)
        for rows in _strips(picture):
            od = cv2.LUT(picture[rows], table[None])
            darkness, chroma, hue = planes[:, rows]
            darkness[:], green, red = cv2.split(cv2.transform(od, _OPPOSED))
            cv2.cartToPolar(green, red, chroma, hue, angleInDegrees=True)
            hue -= 180
        return cls(*planes)

    def __getitem__(self, where: Box | Mask) -> Self:
        return type(self)(self.darkness[where], self.chroma[where], self.hue[where])

    def axes(self) -> list[Plane]:
        """Return darkness, magenta and blue, in which dyes add up."""
        return [self.darkness, *cv2.polarToCart(self.chroma, self.hue, angleInDegrees=True)]

    @classmethod
    def from_axes(cls, darkness: Plane, magenta: Plane, blue: Plane) -> Self:
        chroma, hue = cv2.cartToPolar(-magenta, -blue, angleInDegrees=True)
        return cls(darkness, chroma, hue - 180)


def has_stain_hue(colours: Colours) -> Mask:
    """Mark the hues between red and blue, however faint."""
    return np.concatenate([_has_stain_hue(colours[rows, :]) for rows in _strips(colours.hue)])


def _strips(plane: np.ndarray) -> list[slice]:
    """A few rows at a time stay in the processor's cache."""
    n_rows = 1 + STRIP_PX // plane.shape[1]
    return [slice(top, top + n_rows) for top in range(0, len(plane), n_rows)]


def _has_stain_hue(colours: Colours) -> Mask:
    darkness, chroma, hue = colours.darkness, colours.chroma, colours.hue
    # Shadows, dust, glue and coverslip edges are tinted, but much greyer than stain.
    coloured = (chroma > 0.3 * darkness) | (chroma > 0.04 + 0.08 * darkness)
    coloured &= chroma > MIN_CHROMA / 3
    # Haematoxylin alone is as blue as ink, but duller.
    dull = (darkness < 0.4) | (chroma < 0.95 * darkness)
    return coloured & (hue > -70) & ((hue < 48) | ((hue < 68) & dull))


def is_dark_field(picture: Pixels) -> bool:
    """Tell fluorescence, which fades into black, from H&E beside black unscanned areas."""
    sample = picture[::3, ::3].reshape(-1, 3).T.copy()
    brightest, dimmest = sample.max(axis=0), sample.min(axis=0)
    scanned = dimmest < 254
    if not scanned.any() or np.median(brightest[scanned]) > 80:
        return False
    lit = scanned & (brightest > np.percentile(brightest[scanned], 10) + 10)
    return bool(lit.any() and (dimmest[lit] > 70).mean() < 0.35)


def slopes(plane: np.ndarray, shape: tuple[int, ...], side: int) -> tuple[Plane, Plane]:
    """Return the least and the greatest slope round each place, from the structure tensor.

    They are pooled to `shape` (width and height), and then over `side` of its pixels.
    """
    dx, dy = (cv2.Sobel(plane, cv2.CV_32F, x, 1 - x, scale=0.25) for x in (1, 0))
    xx, yy, xy = (
        cv2.blur(cv2.resize(each, shape, interpolation=cv2.INTER_AREA), (side, side))
        for each in (dx * dx, dy * dy, dx * dy)
    )
    mean, gap = (xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy)
    return np.sqrt(np.abs(mean - gap)), np.sqrt(np.abs(mean + gap))
