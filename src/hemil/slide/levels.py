"""The one interface that every slide format is read through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8

from hemil.slide.records import Bounds

WHITE = 255
Pixels = UInt8[np.ndarray, "height width 3"]


class Window(NamedTuple):
    """A rectangle to read: its corner in level-0 pixels, its size in the pixels returned."""

    x: int
    y: int
    width: int
    height: int
    shrink: int = 1
    """How many of the level's pixels, each way, the decoder averages into one."""


class Level(ABC):
    """One image of a slide's pyramid. Reads are thread-safe."""

    downsample: float
    shrinks: tuple[int, ...] = (1,)
    """The values of `Window.shrink` that the decoder offers."""
    stored_width = 1
    """Width of the pieces that the file stores, where known."""

    @abstractmethod
    def read(self, window: Window, decoded: Mapping[int, Pixels] | None = None) -> Pixels:
        """Return a window, white where nothing was scanned. `decoded` holds results of `decode`."""

    def stored_tiles(self, window: Window) -> list[int]:
        """Number the stored tiles under a window; none if the level caches them by itself."""
        return []

    def decode(self, index: int, shrink: int) -> Pixels:
        """Return one of the tiles that `stored_tiles` numbered."""
        raise IndexError(index)

    def without_finest_wavelets(self) -> "Level | None":
        """Return a level that reads this one at a `shrink` of 2 from its coarser wavelets, if any.

        That is close to an average of this level's pixels, but not equal to it.
        """
        return None


@dataclass
class Pyramid:
    """An open slide file, as its header describes it."""

    levels: list[Level]
    """Finest first."""
    width: int
    height: int
    bounds: Bounds
    mpp_xy: tuple[float, float] | None
    """The scale that the file states, however absurd."""
    scanner: str
    close: Callable[[], None]
    notes: list[str] = field(default_factory=list)
    n_scenes: int = 1
    """With several, positions are those of the scenes laid side by side."""


def on_white(rgba: UInt8[np.ndarray, "height width 4"], premultiplied: bool = False) -> Pixels:
    """Lay an image with transparency over white."""
    rgb = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    alpha = cv2.extractChannel(rgba, 3)
    if alpha.min() == 255:
        return rgb
    opacity = cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB)
    if not premultiplied:
        rgb = cv2.multiply(rgb, opacity, scale=1 / 255)
    return cv2.add(rgb, 255 - opacity)
