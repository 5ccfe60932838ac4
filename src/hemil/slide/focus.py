"""Comparing images of one file: which focal plane is sharpest, and what is the same tissue."""

from collections.abc import Sequence

import cv2
import numpy as np

from hemil.slide.levels import Window
from hemil.slide.stored_level import StoredLevel

CLEARLY_SHARPER = 1.25
MIN_CORRELATION = 0.3
NOISE = 4
MAX_DOWNSAMPLE = 32
"""A smaller copy shows too little of a window to compare."""
N_PLACES = 8
VIEW_PX = 1024


def sharpest(planes: Sequence[StoredLevel]) -> tuple[int, list[str]]:
    """Return the number of the plane in best focus, and a note for the slide's record.

    It is the first, unless another is clearly better.
    """
    if len(planes) == 1:
        return 0, []
    windows = planes[0].detailed_windows(N_PLACES, VIEW_PX)
    detail = [
        sum(cv2.Laplacian(view, cv2.CV_32F).var() for view in _views(plane, windows))
        for plane in planes
    ]
    number = int(np.argmax(detail)) if max(detail) > CLEARLY_SHARPER * detail[0] else 0
    return number, [f"Of {len(planes)} focal planes, number {number + 1} is used."]


def show_the_same(base: StoredLevel, other: StoredLevel) -> bool:
    """Whether an image is of the same tissue as `base`, be it reduced or out of focus."""
    if other.downsample > MAX_DOWNSAMPLE:
        return True
    windows = base.detailed_windows(N_PLACES // 2, VIEW_PX) + [
        Window(*(round(length * other.downsample) for length in window[:4]))
        for window in other.detailed_windows(N_PLACES // 2, round(VIEW_PX / other.downsample))
    ]
    edges = []
    for views in zip(_views(base, windows), _views(other, windows), strict=True):
        shape = [min(16, side) for side in views[1].shape[::-1]]
        small = [cv2.resize(view, shape, interpolation=cv2.INTER_AREA) for view in views]
        edges.append(np.diff(small).reshape(2, -1))
    ours, theirs = np.hstack(edges)
    is_equal = np.abs(ours - theirs).max(initial=0) < NOISE  # Bare glass correlates with nothing.
    norms = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return bool(is_equal or ours @ theirs > MIN_CORRELATION * norms)


def _views(level: StoredLevel, windows: Sequence[Window]) -> list[np.ndarray]:
    """Return the green of a level under windows of the finest one."""
    views = []
    for x, y, *sides, _ in windows:
        width, height = (max(1, round(side / level.downsample)) for side in sides)
        views.append(level.read(Window(x, y, width, height))[..., 1].astype(np.float32))
    level.forget()
    return views
