"""Morphology on masks, with sizes in pixels."""

import cv2
import numpy as np
from jaxtyping import Bool, Int32

Mask = Bool[np.ndarray, "height width"]


def _morph(mask: Mask, operation: int, side: float) -> Mask:
    # An odd side keeps the kernel centred; a square one is fast at any size.
    side = int(side // 2) * 2 + 1
    return cv2.morphologyEx(mask.view(np.uint8), operation, np.ones((side, side), np.uint8)) > 0


def grown(mask: Mask, by: float) -> Mask:
    return _morph(mask, cv2.MORPH_DILATE, 2 * max(by, 1))


def closed(mask: Mask, side: float) -> Mask:
    """Fill the gaps narrower than `side`."""
    # Without a margin, OpenCV would also fill the gap between a piece and the picture's edge.
    margin = int(side // 2) + 1
    return _morph(np.pad(mask, margin), cv2.MORPH_CLOSE, side)[margin:-margin, margin:-margin]


def opened(mask: Mask, side: float) -> Mask:
    """Drop the parts narrower than `side`."""
    return _morph(mask, cv2.MORPH_OPEN, side)


def spread(seeds: Mask, through: Mask, reach: float) -> Mask:
    """Add to `seeds` what is joined to them by a path of at most `reach` within `through`."""
    reached, allowed = seeds.astype(np.uint8), (seeds | through).view(np.uint8)
    for _ in range(round(reach) if seeds.any() else 0):
        reached = cv2.dilate(reached, np.ones((3, 3), np.uint8)) & allowed
    return reached > 0


class Pieces:
    """The connected pieces of a mask. Arrays have a value for each; 0 is the background."""

    labels: Int32[np.ndarray, "height width"]

    def __init__(self, mask: Mask) -> None:
        self._mask = mask
        _, self.labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        x, y, width, height, self.area = stats.astype(np.int64).T
        self.extent = np.hypot(width, height)
        margins = x, y, mask.shape[1] - x - width, mask.shape[0] - y - height
        self.enclosed = np.min(margins, axis=0) > 0

    def count(self, marked: Mask) -> np.ndarray:
        return np.bincount(self.labels[marked], minlength=len(self.area))

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.labels[self._mask], values[self._mask], len(self.area))

    def select(self, chosen: np.ndarray) -> Mask:
        return np.concatenate([[False], chosen[1:]]).take(self.labels)
