"""Hashes of what slides and feature files show. A copy keeps them, whatever its name and header."""

import hashlib
import math
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from hemil.encode.feature_files import import_features
from hemil.encode.feature_files.contents import FEATURE_NAMES
from hemil.encode.feature_files.importing import MIN_MEASURED_TILES
from hemil.encode.feature_files.step import measure_step
from hemil.slide.faults import blame_slide
from hemil.slide.reader import Slide, open_pyramid

GLANCE_PX, OVERVIEW_PX, THUMBNAIL_PX = 64, 2048, 16
N_FIRST_VALUES = 32
MAX_SORTED_VALUES = 2**20
N_MEASURED_TILES = 500
_TORCH_TYPES = {b"HalfStorage": "<f2", b"FloatStorage": "<f4", b"DoubleStorage": "<f8"}


class Glance(NamedTuple):
    """What a few kilobytes of a file tell."""

    sketch: str
    """The same for copies, and seldom for other files."""
    shape: str
    """A slide's size. Of a bag, a hash that the order of its tiles leaves alone."""
    tones: list[float] | None = None
    """A slide's mean grey in each quarter of its central patch."""
    scanner: str = ""
    mpp: float | None = None


class Content(NamedTuple):
    """What the whole of a file tells."""

    digest: str
    detail: list[float] | None = None
    """A slide's thumbnail less its broad shading, scaled to unit length."""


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
        tones = _greys(middle, 2).round().ravel().tolist()
        return Glance(_hash(middle, width, height), f"{width}x{height}", tones, slide.scanner, mpp)


def _greys(pixels: np.ndarray, side: int) -> np.ndarray:
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)


def slide_content(path: Path) -> Content:
    """Hash the slide's overview. Blank slides are copies of nothing."""
    with _open(path) as slide, blame_slide(path, "read the slide"):
        x, y, *sides = slide.bounds
        downsample = max(1, max(sides) / OVERVIEW_PX)
        width, height = (math.ceil(side / downsample) for side in sides)
        pixels = slide.read_region(x, y, width, height, downsample)
    if (pixels == pixels[0, 0]).all():
        return Content("")
    detail = cv2.Laplacian(_greys(pixels, THUMBNAIL_PX), cv2.CV_32F).ravel()
    detail = detail.astype(float) / (np.linalg.norm(detail) or 1)
    return Content(_hash(pixels, *sides), detail.round(3).tolist())


def _rounded(values: np.ndarray) -> np.ndarray:
    # Tools save the same features in half and in single precision.
    fits_half = 1e-2 < max(values.max(), -values.min()) < 6e4
    return values.astype(np.float16 if fits_half else np.float32)


def bag_content(path: Path) -> Content:
    features = import_features(path).features
    return Content(_hash(_rounded(features), len(features)))


def glance_at_bag(path: Path) -> Glance:
    """Read the first values alone where the container allows it, since torch is slow to load."""
    peek = {".h5": _peek_hdf5, ".hdf5": _peek_hdf5, ".pt": _peek_torch, ".pth": _peek_torch}
    with suppress(Exception):  # The importer reads what is unusual, and names what is wrong.
        return peek[path.suffix.lower()](path)
    bag = import_features(path)
    return _glance_at(bag.features, bag.coords, bag.features.size, bag.mpp)


def _glance_at(features: Any, coords: Any, n_values: int, mpp: float | None = None) -> Glance:
    """The arrays may be on disk. A large bag without coordinates needs only its first values."""

    def sketch(values: np.ndarray) -> str:
        return _hash(_rounded(values.ravel()[:N_FIRST_VALUES]), n_values)

    first = unordered = sketch(features[:N_FIRST_VALUES])
    order = None if coords is None else np.lexsort((coords := coords[...]).T)
    if n_values <= MAX_SORTED_VALUES:
        values = _rounded(features[...]).ravel()
        unordered = _hash(np.sort(values.view(f"u{values.itemsize}"), kind="stable"))
    elif order is not None:
        unordered = sketch(features[order[0]])
    if mpp or order is None or len(order) < MIN_MEASURED_TILES:
        return Glance(first, unordered, mpp=mpp)
    # CLAM's files state no scale. Another scan or magnification shows only in the step.
    step = measure_step(coords[order[:N_MEASURED_TILES]])
    spacing = f"tiles about {2 ** round(math.log2(step))} px apart" if step else ""
    return Glance(first, unordered, scanner=spacing)


def _peek_hdf5(path: Path) -> Glance:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        features = file[next(name for name in FEATURE_NAMES if name in file)]
        stated: dict[str, Any] = {}
        for holder in (file, features, file.get("coords")):
            stated.update(getattr(holder, "attrs", {}))
        # Trident gives the scan's magnification: 20x is about 0.5 mpp.
        mpp = stated.get("level0_mpp") or 10 / stated.get("level0_magnification", math.inf)
        mpp = float(mpp) if 0 < mpp < math.inf else None
        return _glance_at(features, file.get("coords"), features.size, mpp)


def _peek_torch(path: Path) -> Glance:
    with zipfile.ZipFile(path) as archive:
        members = {Path(member.filename).name: member for member in archive.infolist()}
        (storage,) = (member for name, member in members.items() if name.isdigit())
        pickled = archive.open(members["data.pkl"]).read(4096)
        (dtype,) = (np.dtype(code) for name, code in _TORCH_TYPES.items() if name in pickled)
        n_values = storage.file_size // dtype.itemsize
        n_read = n_values if n_values <= MAX_SORTED_VALUES else N_FIRST_VALUES
        values = np.frombuffer(archive.open(storage).read(n_read * dtype.itemsize), dtype)
        return _glance_at(values, None, n_values)
