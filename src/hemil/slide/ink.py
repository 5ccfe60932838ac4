"""Finding pen marks, on glass and on tissue."""

import cv2
import numpy as np

from hemil.slide.colours import Colours, Plane
from hemil.slide.shapes import Mask, Pieces, grown, opened, rim, spread

MIN_STROKE_UM = 100
"""Narrower marks are left alone: they may be blood, pigment or a fold."""
MAX_STROKE_UM = 2000
REACH_UM = 2000
"""How far the faint part of a stroke is followed from a part that is plainly ink."""


def find_ink(colours: Colours, stained: Mask, mpp: float) -> Mask:
    """Return the pen strokes. `stained` marks the pixels with a hue that H&E can have."""
    darkness, chroma, hue = colours.darkness, colours.chroma, colours.hue
    stroke = max(3, MIN_STROKE_UM / mpp)
    strong = stained & (chroma > 0.15)
    grain = _grain(darkness, strong)

    def follow(seeds: Mask, amount: Plane, least: float, allowed: Mask) -> Mask:
        """Extend `seeds` along the band in which `amount` stands above its surroundings."""
        if not seeds.any():
            return seeds
        band = opened(allowed & (amount - _surroundings(amount, mpp) > least), stroke)
        # A needle core on glass is such a band too, but has the full grain of tissue.
        on_tissue = _surroundings(darkness, mpp) > 0.1
        sure = opened(band & (on_tissue | (grain < 0.6)), stroke)
        return spread(spread(seeds, sure, REACH_UM / mpp), band, 2 * stroke)

    # Over pink tissue, blue ink turns violet.
    foreign = opened(~stained & (chroma > 0.12), stroke)
    foreign = follow(foreign, chroma * np.sin(np.radians(hue)), 0.5, hue > 0)

    # Red ink absorbs blue nearly as much as green; eosin lets much more of it through.
    red = opened(stained & (chroma > 0.85 * darkness) & (hue < -42) & (chroma > 0.9), stroke)
    red = follow(red, chroma * np.cos(np.radians(hue + 60)), 0.3, stained & (hue < -25))

    # Black ink darkens all channels; dense nuclei are as dark, but more purple.
    too_dark = max(1.7, 2.5 * float(np.median(darkness[strong]))) if strong.any() else 1.7
    scanned = ~grown(opened((darkness > 3) & (chroma < 0.1), 2 * stroke), stroke)
    black = opened(scanned & (chroma < 0.45 * darkness) & (darkness > too_dark), stroke)
    black = follow(black, darkness, 0.45, scanned & (chroma < 0.52 * darkness))

    ink = foreign | red | black
    return grown(ink | _smooth_strokes(strong & ~ink, grain, stroke, mpp), 1)


def _surroundings(plane: Plane, mpp: float) -> Plane:
    """Return `plane` without the peaks that are narrow enough to be strokes."""
    side = int(MAX_STROKE_UM / mpp) | 1
    return cv2.morphologyEx(plane, cv2.MORPH_OPEN, np.ones((side, side), np.uint8))


def _grain(darkness: Plane, strong: Mask) -> Plane:
    """Return the fine texture at each place, where that of the slide's grainier tissue is 1."""
    # A median follows a stroke's edges and streaks, but not the grain of tissue.
    grain = cv2.blur(np.abs(darkness - cv2.medianBlur(darkness, 3)), (5, 5))
    grain /= darkness.clip(min=0) + 0.2
    inner = strong & ~grown(~strong, 2)
    usual = float(np.percentile(grain[inner], 75)) if inner.any() else 0
    return grain / usual if usual else np.ones_like(grain)


def _smooth_strokes(strong: Mask, grain: Plane, stroke: float, mpp: float) -> Mask:
    """Find pink and violet pen: long, beside glass, and far smoother than the slide's tissue."""
    strokes = spread(opened(strong & (grain < 0.25), stroke), strong, stroke)
    pieces = Pieces(strokes)
    border = rim(strokes)
    n_rim = pieces.count(border)
    width = 2 * pieces.area / n_rim.clip(min=1)
    is_long = (pieces.extent > 4 * width) & (width < MAX_STROKE_UM / mpp)
    on_glass = pieces.count(border & grown(~strong, 2)) > 0.5 * n_rim
    return pieces.select(is_long & on_glass)
