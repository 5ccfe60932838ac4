"""Comparing images of one file: which focal plane is sharpest, and what is the same tissue."""

from collections.abc import Sequence

import cv2
import numpy as np

from hemil.slide.levels import Window
from hemil.slide.stored_level import StoredLevel

CLEARLY_SHARPER = 1.25
MIN_CORRELATION = 0.2
N_PLACES = 8
VIEW_PX = 1024


def sharpest(planes: Sequence[StoredLevel]) -> int:
    """Return the number of the plane in best focus: the first, unless another is clearly better."""
    if len(planes) == 1:
        return 0
    windows = planes[0].detailed_windows(N_PLACES, VIEW_PX)
    detail = [
        sum(cv2.Laplacian(view, cv2.CV_32F).var() for view in _views(plane, windows))
        for plane in planes
    ]
    return int(np.argmax(detail)) if max(detail) > CLEARLY_SHARPER * detail[0] else 0


def show_the_same(base: StoredLevel, other: StoredLevel) -> bool:
    """Whether an image is of the same tissue as `base`, be it reduced or out of focus."""
    windows = base.detailed_windows(N_PLACES, VIEW_PX)

    def outline(level: StoredLevel) -> np.ndarray:
        small = (
            cv2.resize(v, (16, 16), interpolation=cv2.INTER_AREA) for v in _views(level, windows)
        )
        return np.concatenate([np.diff(view).ravel() for view in small])

    ours, theirs = outline(base), outline(other)
    return bool(ours @ theirs >= MIN_CORRELATION * np.linalg.norm(ours) * np.linalg.norm(theirs))


def _views(level: StoredLevel, windows: Sequence[Window]) -> list[np.ndarray]:
    """Return the green of a level under windows of the finest one."""
    views = []
    for x, y, *sides, _ in windows:
        width, height = (max(1, round(side / level.downsample)) for side in sides)
        views.append(level.read(Window(x, y, width, height))[..., 1].astype(np.float32))
    level.forget()
    return views
