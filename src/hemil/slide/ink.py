"""Finding pen marks, on glass and on tissue."""

import cv2
import numpy as np

from hemil.slide.colours import Colours, Plane
from hemil.slide.shapes import Mask, Pieces, grown, opened, spread

MIN_STROKE_UM = 100
"""Narrower marks are left alone: they may be blood, pigment or a fold."""
MAX_STROKE_UM = 2000
REACH_UM = 2000
"""How far the faint part of a stroke is followed from a part that is plainly ink."""


def find_ink(colours: Colours, stained: Mask, mpp: float) -> Mask:
    """Return the pen strokes. `stained` marks the pixels with a hue that H&E can have."""
    darkness, chroma, hue = colours.darkness, colours.chroma, colours.hue
    stroke, reach = max(3, MIN_STROKE_UM / mpp), REACH_UM / mpp

    foreign = opened(~stained & (chroma > 0.12), stroke)
    if foreign.any():  # Over pink tissue, blue ink turns violet.
        faint = _above_surroundings(chroma * np.sin(np.radians(hue)), mpp) > 0.5
        foreign = spread(foreign, opened(faint, stroke), reach)

    # Red ink absorbs blue nearly as much as green; eosin lets much more of it through.
    red = opened(stained & (chroma > 0.85 * darkness) & (hue < -42) & (chroma > 0.9), stroke)
    if red.any():
        redness = chroma * np.cos(np.radians(hue + 60))
        faint = (hue < -25) & (_above_surroundings(redness, mpp) > 0.3)
        red = spread(red, opened(stained & faint, stroke), reach)

    # Black ink darkens all channels; dense nuclei are as dark, but more purple.
    well_stained = darkness[stained & (chroma > 0.2)]
    too_dark = max(1.7, 2.5 * float(np.median(well_stained))) if well_stained.size else 1.7
    unscanned = grown(opened((darkness > 3) & (chroma < 0.1), 2 * stroke), stroke)
    black = opened((chroma < 0.45 * darkness) & (darkness > too_dark) & ~unscanned, stroke)
    if black.any():
        faint = (chroma < 0.52 * darkness) & (_above_surroundings(darkness, mpp) > 0.45)
        black = spread(black, opened(faint & ~unscanned, stroke), reach)

    ink = foreign | red | black
    return grown(ink | _smooth_strokes(colours, stained & ~ink, stroke, mpp), 1)


def _above_surroundings(plane: Plane, mpp: float) -> Plane:
    """Return what is left of `plane` once all that is wider than a stroke is taken away."""
    side = int(MAX_STROKE_UM / mpp) | 1
    return cv2.morphologyEx(plane, cv2.MORPH_TOPHAT, np.ones((side, side), np.uint8))


def _smooth_strokes(colours: Colours, stained: Mask, stroke: float, mpp: float) -> Mask:
    """Find pink and violet pen: long, beside glass, and far smoother than the slide's tissue."""
    darkness = colours.darkness
    strong = stained & (colours.chroma > 0.15)
    inner = strong & ~grown(~strong, 2)
    if not inner.any():
        return inner
    # A median follows a stroke's edges and streaks, but not the grain of tissue.
    grain = np.abs(darkness - cv2.medianBlur(darkness, 3))
    grain = cv2.blur(grain, (5, 5)) / (darkness.clip(min=0) + 0.2)
    smooth = opened(strong & (grain < 0.25 * np.percentile(grain[inner], 75)), stroke)
    if not smooth.any():
        return smooth
    strokes = spread(smooth, strong, stroke)
    pieces = Pieces(strokes)
    rim = strokes & grown(~strokes, 1)
    n_rim = pieces.count(rim)
    width = 2 * pieces.area / n_rim.clip(min=1)
    is_long = (pieces.extent > 4 * width) & (width < MAX_STROKE_UM / mpp)
    on_glass = pieces.count(rim & grown(~strong, 2)) > 0.5 * n_rim
    return pieces.select(is_long & on_glass)
