"""Several scanned regions of one glass, as one slide."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from hemil.slide.levels import WHITE, Level, Pixels, Pyramid, Window

if TYPE_CHECKING:
    from hemil.slide.reader import Slide

GAP_PX = 1024
"""Scenes start at multiples of this, at least this far apart."""


def side_by_side(scenes: Sequence["Slide"], first: Pyramid) -> Pyramid:
    """Lay scenes of one scale out from left to right. `first` is the pyramid of the first."""
    steps = ((math.ceil(scene.width / GAP_PX) + 1) * GAP_PX for scene in scenes[:-1])
    lefts = list(accumulate(steps, initial=0))
    width, height = lefts[-1] + scenes[-1].width, max(scene.height for scene in scenes)
    places = ", ".join(map(str, lefts))
    return replace(
        first,
        levels=[_Scenes(scenes, lefts, level) for level in first.levels],
        width=width,
        height=height,
        bounds=(0, 0, width, height),
        notes=[*first.notes, f"The file's {len(scenes)} scenes lie side by side, at x={places}."],
        n_scenes=len(scenes),
    )


class _Scenes(Level):
    """All scenes at the downsample of one level of the first. Their stored tiles take turns."""

    def __init__(self, scenes: Sequence["Slide"], lefts: Sequence[int], first: Level) -> None:
        self._scenes, self._lefts = scenes, lefts
        self.downsample, self.stored_width = first.downsample, first.stored_width
        nearest = (scene.source(self.downsample)[0] for scene in scenes)
        # A scene that has no such level is resampled from another.
        self._levels = {
            number: level
            for number, level in enumerate(nearest)
            if math.isclose(level.downsample, self.downsample, rel_tol=5e-4)
        }
        self.shrinks = tuple(
            n for n in first.shrinks if all(n in level.shrinks for level in self._levels.values())
        )

    def _under(self, window: Window) -> Iterator[tuple[int, Window]]:
        """Yield the number of each scene under a window, and the window in its positions."""
        right = window.x + window.width * window.shrink * self.downsample
        for number, (scene, left) in enumerate(zip(self._scenes, self._lefts, strict=True)):
            if left < right and window.x < left + scene.width:
                yield number, window._replace(x=window.x - left)

    def stored_tiles(self, window: Window) -> list[int]:
        return [
            index * len(self._scenes) + number
            for number, inner in self._under(window)
            if number in self._levels
            for index in self._levels[number].stored_tiles(inner)
        ]

    def decode(self, index: int, shrink: int) -> Pixels:
        index, number = divmod(index, len(self._scenes))
        return self._levels[number].decode(index, shrink)

    def read(self, window: Window, decoded: Mapping[int, Pixels] | None = None) -> Pixels:
        pixels = np.full((window.height, window.width, 3), WHITE, np.uint8)
        for number, inner in self._under(window):
            if level := self._levels.get(number):
                indices = level.stored_tiles(inner) if decoded else []
                own = {i: decoded[i * len(self._scenes) + number] for i in indices if decoded}
                part = level.read(inner, own)
            else:
                part = self._scenes[number].read_region(*inner[:4], self.downsample * inner.shrink)
            np.minimum(pixels, part, out=pixels)
        return pixels
