"""Slides that a converter has compressed anew: of one size, with nearly the same pixels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

MAX_TONE_SHIFT = 3
"""How far compression moves the mean grey of a patch, out of 255."""
MIN_CORRELATION = 0.97
Name = TypeVar("Name", bound=Hashable)
Traits = Mapping[Name, tuple[str, Sequence[float]]]
"""Each slide's size, and numbers to compare among the slides of one size."""


def near_in_tone(tones: Traits[Name]) -> dict[Name, Name]:
    """Match slides by the mean greys of a few patches, which rules out most pairs cheaply."""
    return _match(tones, lambda rows, row: np.abs(rows - row).max(1) <= MAX_TONE_SHIFT)


def near_in_detail(details: Traits[Name]) -> dict[Name, Name]:
    """Match slides by their thumbnails' detail, given as vectors of unit length."""
    return _match(details, lambda rows, row: rows @ row >= MIN_CORRELATION)


def _match(
    traits: Traits[Name], is_near: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> dict[Name, Name]:
    """Return, for each slide that is near another, the first of its kind."""
    by_size = defaultdict(list)
    for name, (size, _) in traits.items():
        by_size[size].append(name)
    firsts: dict[Name, Name] = {}
    for names in by_size.values():
        rows = np.array([traits[name][1] for name in names], np.float32)
        for index, name in enumerate(names):
            if name not in firsts and len(near := np.flatnonzero(is_near(rows, rows[index]))) > 1:
                firsts |= {names[i]: firsts.get(names[i], name) for i in near}
    return firsts
