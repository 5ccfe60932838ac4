"""A bag from a feature file made elsewhere."""

from pathlib import Path

import numpy as np

from hemil.encode.feature_files.containers import READERS
from hemil.encode.feature_files.contents import BadContents, Contents
from hemil.encode.feature_files.step import choose_step, measure_step
from hemil.errors import HemilError, UnusableSlide
from hemil.store import Bag

# The oldest STAMP files count pixels of 224 px tiles that span 256 microns.
OLD_STAMP_PX, OLD_STAMP_UM = 224, 256


def import_features(path: Path) -> Bag:
    """Read one slide's features. An empty or unreadable file raises `UnusableSlide`.

    STAMP's files give microns and not the slide's scale, so their bags have an `mpp` of 1.
    """
    read = READERS.get(path.suffix.lower())
    if read is None:
        raise HemilError(f"{path} is not a feature file. Give one of: {', '.join(READERS)}.")
    if not path.exists():
        raise HemilError(f"There is no feature file at {path}. Check the path and its mount.")
    try:
        contents = read(path)
        features = _finite_features(contents, path)
        coords, step, mpp = _place_tiles(contents)
    except BadContents as error:
        raise UnusableSlide(f"{path} {error}.") from error
    size_px = _number(contents, "tile_size_px") or _number(contents, "patch_size")
    encoder = contents.attributes.get("encoder", contents.attributes.get("extractor"))
    return Bag(
        features,
        coords,
        step,
        mpp,
        size_px=round(size_px) if size_px else None,
        encoder=encoder if isinstance(encoder, str) else "",
    )


def _finite_features(contents: Contents, path: Path) -> np.ndarray:
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(contents.features, np.float32)
    bad = np.flatnonzero(~np.isfinite(features).all(axis=1))
    if len(bad):
        # Not an exclusion: the extraction went wrong, most likely for other slides too.
        raise HemilError(
            f"{path} has NaN or infinite features in {len(bad)} of its {len(features)} tiles "
            f"(first in row {bad[0]}). Extract them again, in float32 if half precision "
            "overflowed, or take the slide out of the sheet."
        )
    return features


def _number(contents: Contents, key: str) -> float | None:
    """Return an attribute, or the first of a pair, if it is a positive number."""
    values = np.ravel(contents.attributes.get(key, []))
    if values.size and values.dtype.kind in "fiu" and 0 < values[0] < np.inf:
        return float(values[0])
    return None


def _stated_step_px(contents: Contents) -> float | None:
    size_px = _number(contents, "patch_size")
    if side := _number(contents, "patch_size_level0"):  # Trident
        overlap_px = _number(contents, "overlap")
        if size_px and overlap_px and overlap_px < size_px:
            return side - round(overlap_px * side / size_px)
        return side
    if size_px and (downsample := _number(contents, "downsample")):  # CLAM
        return size_px * int(downsample) or None
    return None


def _stated_step_um(contents: Contents) -> float | None:
    in_microns = contents.attributes.get("unit") in ("um", b"um")
    older = _number(contents, "tile_size") if in_microns else None
    return _number(contents, "tile_size_um") or older


def _place_tiles(contents: Contents) -> tuple[np.ndarray | None, float | None, float | None]:
    """Return the bag's `coords`, `step` and `mpp`."""
    mpp = _number(contents, "level0_mpp")
    if contents.coords is None:
        return None, None, mpp
    coords = contents.coords.astype(np.float64)
    if coords.shape != (len(contents.features), 2):
        raise BadContents(
            f"has features of shape {contents.features.shape} and `coords` of shape "
            f"{coords.shape}. Each tile needs one row of features, one x and one y"
        )
    if not (np.abs(coords) < 2**31).all():
        raise BadContents("has `coords` that are NaN or beyond any slide. Make it again")

    measured = measure_step(coords)
    step_um = _stated_step_um(contents)
    step = choose_step(step_um or _stated_step_px(contents), measured)
    if step is None or (measured is None and len(coords) > 1):
        return None, None, mpp  # A lone tile of unknown size, or placeholders such as all zeros.

    unit_um = 1.0 if step_um else None
    if not step_um and contents.is_stamp and round(step) == OLD_STAMP_PX:
        unit_um = OLD_STAMP_UM / OLD_STAMP_PX
    scale = 1.0
    if unit_um:
        mpp = mpp or 1.0
        scale = unit_um / mpp
    if step * scale < 1:
        raise BadContents(f"has tiles {step:g} apart. Give `coords` in level-0 pixels")
    return np.rint(coords * scale).astype(np.int64), round(step * scale, 6), mpp
