"""The colour of a slide's glass, which mountant, eosin or the scanner's lamp may have tinted."""

import cv2
import numpy as np

from hemil.slide.colours import MIN_CHROMA, Colours
from hemil.slide.levels import WHITE, Pixels
from hemil.slide.shapes import Mask, Pieces, grown

MAX_GREY_CHROMA = 0.06
MAX_TINT_CHROMA = 0.25
MIN_PANE = 0.03
"""Beside grey glass, a smaller share of the slide in another tint may be colloid or mucin."""
MIN_SHARD = 0.002
_WHITE = np.full(3, WHITE, np.uint8)


def find_glass(picture: Pixels, *, tinted: bool = True) -> tuple[Pixels, np.ndarray]:
    """Return the picture with its glass in one colour, and that colour: white if it shows none."""
    step = max(1, round(np.sqrt(picture.size / 3e5)))
    sample = np.ascontiguousarray(picture[::step, ::step])
    channels = cv2.split(sample)
    dimmest = np.minimum.reduce(channels)
    # Pure white and black are what scanners put where they did not look.
    scanned = (dimmest < 254) & (np.maximum.reduce(channels) > 30)
    calm = cv2.blur(dimmest, (3, 3))
    flat = cv2.morphologyEx(calm, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) <= 3
    flat &= scanned & (dimmest > 150)
    chroma = Colours.of(sample, _WHITE).chroma
    glass = _commonest(sample[flat & (chroma < MAX_GREY_CHROMA)], scanned.sum())
    if not tinted:
        return picture, _WHITE if glass is None else glass

    least = MIN_SHARD if glass is None else MIN_PANE
    panes = _panes(flat & (chroma < MAX_TINT_CHROMA), scanned, least)
    if glass is None:
        if panes.sum() <= 0.01 * scanned.sum():
            return picture, _WHITE
        glass = np.median(sample[panes], axis=0).round().astype(np.uint8)
    smooth = cv2.blur(sample, (5, 5))
    if (panes & (Colours.of(smooth, glass).chroma > MIN_CHROMA)).sum() > 0.01 * scanned.sum():
        field = cv2.resize(_filled(smooth, panes), picture.shape[1::-1])
        # Light is absorbed by tint and tissue in turn, so division takes the tint out of both.
        untinted = cv2.divide(picture, field, scale=WHITE)
        picture = cv2.transform(untinted, np.diag(glass / WHITE))
    return picture, glass


def _commonest(pixels: np.ndarray, n_scanned: int) -> np.ndarray | None:
    bins = (pixels // 8).astype(np.int64) @ [1024, 32, 1]
    commonest = pixels[bins == np.bincount(bins, minlength=1).argmax()]
    if len(commonest) <= 0.01 * n_scanned:
        return None
    return np.median(commonest, axis=0).round().astype(np.uint8)


def _panes(flat: Mask, scanned: Mask, least: float) -> Mask:
    """Return the flat areas that lie round tissue, and not in it as a lake of colloid does."""
    pieces = Pieces(flat)
    is_outside = ~pieces.enclosed | (pieces.extent > 0.5 * np.hypot(*flat.shape))
    is_outside |= pieces.count(flat & grown(~scanned, 4)) > np.sqrt(pieces.area)
    return pieces.select(is_outside & (pieces.area > least * scanned.sum()))


def _filled(sample: Pixels, known: Mask) -> Pixels:
    """Give each place the colour of the nearest known one; where two tints meet, the darker."""
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return cv2.erode(sample[known][nearest - 1], np.ones((9, 9), np.uint8))
