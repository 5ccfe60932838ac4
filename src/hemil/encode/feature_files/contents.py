"""What a feature file holds, whatever its container."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

MAX_TILES = 1_000_000
FEATURE_NAMES = ("features", "feats")


class BadContents(Exception):
    """The file is not a bag. The message continues a sentence that starts with its name."""


@dataclass(frozen=True)
class Contents:
    features: np.ndarray
    coords: np.ndarray | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    """Those of the file and of its two arrays, together."""
    is_stamp: bool = False
    is_whole_slide: bool = False
    """Whether the one row stands for the slide, as from TITAN, PRISM or CHIEF."""


def read_matrix(array: Any, name: str) -> np.ndarray:
    """Read a row of numbers per tile from an array that may still be on disk."""
    if not hasattr(array, "shape") or array.shape is None or array.dtype.kind not in "fiu":
        raise BadContents(f"has `{name}` that are not an array of numbers. Make it again")
    shape = list(array.shape)
    if 0 in shape:
        raise BadContents("is empty. The tool that made it found no tissue: check the slide")
    while len(shape) > 2 and 1 in shape:  # Batch and pooling axes, as in (1, n, d).
        shape.remove(1)
    if len(shape) == 1:  # Squeezed: a slide's one vector, or a lone tile's position.
        shape.insert(0, 1)
    if len(shape) != 2:
        raise BadContents(
            f"has `{name}` of shape {tuple(array.shape)}. Give a file with one row per tile"
        )
    if shape[0] > MAX_TILES:
        raise BadContents(f"has {shape[0]:,} tiles; the limit is {MAX_TILES:,}. Use larger tiles")
    return np.asarray(array[...]).reshape(shape)


def read_group(group: Mapping[str, Any]) -> Contents:
    """Read an HDF5 file, a Zarr group or a dictionary of arrays."""
    name = next((name for name in FEATURE_NAMES if name in group), None)
    if name is None and "coords" in group:
        raise BadContents(
            "holds tile positions and no features. Give the file that feature extraction wrote "
            "(CLAM: h5_files/, Trident: features_*/), not the one in patches/"
        )
    if name is None:
        found = ", ".join(map(str, group)) or "nothing"
        raise BadContents(f"has no array named `features` or `feats` (it holds {found}). Rename it")
    features, coords = group[name], group.get("coords")
    attributes: dict[str, Any] = {}
    for holder in (group, features, coords):
        attributes.update(getattr(holder, "attrs", {}))
    rows = read_matrix(features, name)
    # Beside a slide's vector, Trident keeps the positions of the tiles that it was made from.
    if len(features.shape) == 1 or attributes.get("feat_type") in ("slide", "patient"):
        return Contents(rows, None, attributes, is_whole_slide=True)
    positions = None if coords is None else read_matrix(coords, "coords")
    return Contents(rows, positions, attributes, is_stamp=name == "feats")
