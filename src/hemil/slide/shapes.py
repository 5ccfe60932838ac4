"""Morphology on masks, with sizes in pixels."""

from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Bool

Mask = Bool[np.ndarray, "height width"]
Box = tuple[slice, slice]


def _morph(mask: Mask, operation: int, side: float) -> Mask:
    # An odd side keeps the kernel centred; a square one is fast at any size.
    side = int(side // 2) * 2 + 1
    kernel = np.ones((side, side), np.uint8)
    return cv2.morphologyEx(mask.view(np.uint8), operation, kernel).view(bool)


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
        before, reached = reached, cv2.dilate(reached, np.ones((3, 3), np.uint8)) & allowed
        if np.array_equal(before, reached):
            break
    return reached > 0


def rim(mask: Mask) -> Mask:
    return mask & grown(~mask, 1)


def box_round(mask: Mask, margin: int = 0) -> Box:
    """Return the rows and columns that a mask spans: at least one of each."""
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return (
        slice(max(0, y - margin), y + max(height, 1) + margin),
        slice(max(0, x - margin), x + max(width, 1) + margin),
    )


def under(picture: np.ndarray, box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """Return the part of a picture that lies under a box in a coarser mask of `shape`."""
    rows, columns = (
        slice(side.start * fine // coarse, -(-side.stop * fine // coarse))
        for side, fine, coarse in zip(box, picture.shape, shape, strict=False)
    )
    return picture[rows, columns]


class Pieces:
    """The connected pieces of a mask. Arrays have a value for each; 0 is the background."""

    def __init__(self, mask: Mask) -> None:
        self._shape, self._box = mask.shape, box_round(mask)
        self._mask = mask[self._box]
        n_labels, self._labels = cv2.connectedComponents(self._mask.view(np.uint8))
        self._owners = self._labels[self._mask].astype(np.intp)
        self.area = np.bincount(self._owners, minlength=n_labels)

    @cached_property
    def _bounds(self) -> np.ndarray:
        """Left, top, width and height. They cost more to find than the pieces do."""
        return cv2.connectedComponentsWithStats(self._mask.view(np.uint8))[2][:, :4]

    @property
    def extent(self) -> np.ndarray:
        return np.hypot(*self._bounds[:, 2:].T)

    @property
    def enclosed(self) -> np.ndarray:
        """Whether a piece keeps clear of the picture's edge."""
        edge = np.ones(self._shape, bool)
        edge[1:-1, 1:-1] = False
        return self.count(edge) == 0

    def count(self, marked: Mask) -> np.ndarray:
        return np.bincount(self._labels[marked[self._box]], minlength=len(self.area))

    def total(self, values: np.ndarray, above: float | None = None) -> np.ndarray:
        """Sum `values`, or else what they have `above` a level."""
        values = values[self._box][self._mask]
        if above is not None:
            values = np.maximum(values - above, 0)
        return np.bincount(self._owners, values, len(self.area))

    def crop(self, label: int) -> tuple[Box, Mask]:
        """Return the rows and columns that a piece spans, and the piece within them."""
        left, top, width, height = self._bounds[label]
        bottom, right = top + height, left + width
        y, x = (side.start for side in self._box)
        box = slice(y + top, y + bottom), slice(x + left, x + right)
        return box, self._labels[top:bottom, left:right] == label

    def select(self, chosen: np.ndarray) -> Mask:
        selected = np.zeros(self._shape, bool)
        selected[self._box][self._mask] = chosen[self._owners]
        return selected
