"""Telling blood and pigment from pen of the same colour, by their shape, place and texture."""

import cmath
from dataclasses import dataclass

import cv2
import numpy as np

from hemil.slide.colours import MIN_CHROMA, Colours, slopes
from hemil.slide.levels import Pixels
from hemil.slide.shapes import Box, Mask, Pieces, grown, rim, under

MIN_NIB_UM = 220
MIN_MOTTLE = 2.0
MAX_LENGTH = 12
"""In widths. A longer mark is pen, whatever it looks like."""


@dataclass(frozen=True)
class _Mark:
    """One connected mark in a colour that blood or pigment can have."""

    width_um: float
    length: float
    """In widths."""
    is_even: bool
    """Whether it is about as wide all along."""
    on_glass: float
    """Share of its border beyond which there is no tissue."""
    mottle: float
    """Grey levels by which it varies in its calmest direction."""
    is_streaky: bool
    is_black: bool
    is_vivid: bool
    hue: float
    is_veil: bool
    """Whether tissue shows through it, as through a dot of ink. That is a mottle too."""

    @property
    def is_stroke(self) -> bool:
        # A vessel is as long as a stroke, but narrower than a nib.
        if self.on_glass < 0.1 and self.width_um < MIN_NIB_UM:
            return False
        if self.length < (3 if self.on_glass < 0.3 else 1.8):
            return self.is_streaky
        if self.is_black or self.is_vivid or self.is_streaky or self.mottle < 2 * MIN_MOTTLE:
            return True
        is_core = self.on_glass > 0.9 and -52 < self.hue < 0
        return self.is_even and not is_core

    @property
    def is_tissue(self) -> bool:
        if self.is_stroke or (self.is_veil and self.width_um > MIN_NIB_UM):
            return False
        if self.is_black:
            return self.mottle > MIN_MOTTLE and self.on_glass < 0.7
        return self.mottle > MIN_MOTTLE or (self.on_glass < 0.4 and not self.is_vivid)


def find_pigment(marks: Mask, colours: Colours, stained: Mask, picture: Pixels, mpp: float) -> Mask:
    """Return those of the `marks` that are blood or pigment. `picture` may be the finer one."""
    if not marks.any():
        return marks
    pieces, border = Pieces(marks), rim(marks)
    darkness, chroma, hue = colours.darkness, colours.chroma, colours.hue
    natural = (chroma < 0.3 * darkness) | (hue > -135) & (hue < 20) & (chroma < 1.75 * darkness)
    tissue = stained & (chroma > MIN_CHROMA) & ~grown(marks, 1)
    on_glass = pieces.count(border & ~grown(tissue, 2)) / pieces.count(border).clip(min=1)
    chosen = pieces.count(marks & natural) > 0.8 * pieces.area
    chosen &= (on_glass < 0.9) | (pieces.total(chroma) > 0.5 * pieces.total(darkness))
    for label in (np.flatnonzero(chosen[1:]) + 1).tolist():
        box, piece = pieces.crop(label)
        depth = cv2.distanceTransform(np.pad(piece, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        width = 2 * float(depth.max())
        ridge = depth[piece & (depth >= cv2.dilate(depth, np.ones((3, 3), np.uint8)))]
        if pieces.area[label] > MAX_LENGTH * width**2 and width * mpp > MIN_NIB_UM:
            chosen[label] = False
            continue
        part, inner = under(picture, box, marks.shape), depth > min(7, width / 3)
        mottle, is_streaky = _texture(part, inner)
        mean_chroma = chroma[box][piece].mean()
        is_black, is_vivid = mean_chroma < 0.5 * darkness[box][piece].mean(), mean_chroma > 1.5
        mark = _Mark(
            width_um=width * mpp,
            length=pieces.area[label] / width**2,
            is_even=bool(np.median(ridge) > 0.3 * width),
            on_glass=on_glass[label],
            mottle=mottle,
            is_streaky=is_streaky,
            is_black=is_black,
            is_vivid=is_vivid,
            hue=float(np.median(hue[box][piece])),
            is_veil=(is_black and _has_colour_of(tissue, colours, box, inner))
            or (is_vivid and _varies_only_in_red(part, inner)),
        )
        chosen[label] = mark.is_tissue
    return pieces.select(chosen)


def _has_colour_of(tissue: Mask, colours: Colours, box: Box, inner: Mask) -> bool:
    """Black ink darkens the tissue under it, but leaves its colour. Pigment takes its place."""

    def mean_colour(where: Colours) -> complex:
        return complex(np.mean(where.chroma * np.exp(1j * np.radians(where.hue))))

    rows, columns = (slice(max(0, side.start - 5), side.stop + 5) for side in box)
    near = rows, columns
    if not tissue[near].any():
        return False
    ours, theirs = mean_colour(colours[box][inner]), mean_colour(colours[near][tissue[near]])
    turn = abs(cmath.phase(ours * theirs.conjugate()))
    return abs(ours) > 0.6 * abs(theirs) and turn < cmath.pi / 6


def _varies_only_in_red(part: Pixels, inner: Mask) -> bool:
    """Red ink shows the tissue under it in red alone. The gaps in blood let green through too."""
    red, green = (
        np.median(slopes(plane, inner.shape[::-1], 3)[0][inner]) for plane in cv2.split(part)[:2]
    )
    return bool(red > 2.5 * green)


def _texture(part: Pixels, inner: Mask) -> tuple[float, bool]:
    """Return a mark's mottle, and whether it has streaks: pen is calm along them."""
    fine, shape = cv2.cvtColor(part, cv2.COLOR_RGB2GRAY), inner.shape[::-1]
    mottle, is_streaky = 0.0, False
    for grey in (fine, cv2.resize(fine, shape, interpolation=cv2.INTER_AREA)):
        along, across = (each[inner] for each in slopes(grey, shape, 7))
        mottle = max(mottle, float(np.median(along)))
        is_streaky |= bool(np.mean(across > 4 * along + 1) > 0.25)
    return mottle, is_streaky
