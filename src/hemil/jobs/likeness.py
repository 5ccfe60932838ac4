"""Hashes of what slides and feature files show. A copy keeps them, whatever its name and header."""

import hashlib
import math
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hemil.encode.feature_files import import_features
from hemil.encode.feature_files.contents import FEATURE_NAMES
from hemil.slide.faults import blame_slide
from hemil.slide.reader import Slide, open_pyramid

GLANCE_PX, OVERVIEW_PX = 64, 2048
N_FIRST_VALUES = 32
_TORCH_TYPES = {b"HalfStorage": "<f2", b"FloatStorage": "<f4", b"DoubleStorage": "<f8"}


class Glance(NamedTuple):
    """What a few kilobytes of a file tell."""

    sketch: str
    """The same for copies, and seldom for other files."""
    scanner: str = ""
    mpp: float | None = None


def _hash(values: np.ndarray, *sizes: int) -> str:
    return hashlib.sha256(repr(sizes).encode() + values.tobytes()).hexdigest()[:24]


def _open(path: Path) -> Slide:
    """Open a slide whether or not it states its scale."""
    pyramid = open_pyramid(path)
    return Slide(path, pyramid, pyramid.mpp_xy[0] if pyramid.mpp_xy else 0)


def glance_at_slide(path: Path) -> Glance:
    with _open(path) as slide, blame_slide(path, "read the slide"):
        x, y, width, height = slide.bounds
        middle = slide.read_region(x + width // 2, y + height // 2, GLANCE_PX, GLANCE_PX)
        mpp = slide.mpp if math.isfinite(slide.mpp) else None
        return Glance(_hash(middle, width, height), slide.scanner, mpp)


def slide_content(path: Path) -> str:
    """Hash the slide's overview. Blank slides are copies of nothing."""
    with _open(path) as slide, blame_slide(path, "read the slide"):
        x, y, *sides = slide.bounds
        downsample = max(1, max(sides) / OVERVIEW_PX)
        width, height = (math.ceil(side / downsample) for side in sides)
        pixels = slide.read_region(x, y, width, height, downsample)
        return "" if (pixels == pixels[0, 0]).all() else _hash(pixels, *sides)


def _hash_features(values: np.ndarray, n_values: int) -> str:
    # Tools save the same features in half and in single precision.
    fits_half = 1e-2 < max(values.max(), -values.min()) < 6e4
    return _hash(values.astype(np.float16 if fits_half else np.float32), n_values)


def bag_content(path: Path) -> str:
    features = import_features(path).features
    return _hash_features(features, len(features))


def glance_at_bag(path: Path) -> Glance:
    """Read the first values alone where the container allows it, since torch is slow to load."""
    peek = {".h5": _peek_hdf5, ".hdf5": _peek_hdf5, ".pt": _peek_torch, ".pth": _peek_torch}
    with suppress(Exception):  # The importer reads what is unusual, and names what is wrong.
        return peek[path.suffix.lower()](path)
    bag = import_features(path)
    return Glance(_sketch(bag.features, bag.features.size), mpp=bag.mpp)


def _sketch(first: np.ndarray, n_values: int) -> str:
    return _hash_features(first.ravel()[:N_FIRST_VALUES], n_values)


def _peek_hdf5(path: Path) -> Glance:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        features = file[next(name for name in FEATURE_NAMES if name in file)]
        stated: dict[str, Any] = {}
        for holder in (file, features, file.get("coords")):
            stated.update(getattr(holder, "attrs", {}))
        # Trident gives the scan's magnification: 20x is about 0.5 mpp.
        mpp = stated.get("level0_mpp") or 10 / stated.get("level0_magnification", math.inf)
        sketch = _sketch(features[:N_FIRST_VALUES], features.size)
        return Glance(sketch, mpp=float(mpp) if 0 < mpp < math.inf else None)


def _peek_torch(path: Path) -> Glance:
    with zipfile.ZipFile(path) as archive:
        members = {Path(member.filename).name: member for member in archive.infolist()}
        (storage,) = (member for name, member in members.items() if name.isdigit())
        pickled = archive.open(members["data.pkl"]).read(4096)
        (dtype,) = (np.dtype(code) for name, code in _TORCH_TYPES.items() if name in pickled)
        first = np.frombuffer(archive.open(storage).read(N_FIRST_VALUES * dtype.itemsize), dtype)
        return Glance(_sketch(first, storage.file_size // dtype.itemsize))
