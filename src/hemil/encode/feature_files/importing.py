"""A bag from a feature file made elsewhere."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from hemil.encode.feature_files.containers import READERS
from hemil.encode.feature_files.contents import BadContents, Contents
from hemil.encode.feature_files.exporting import FINGERPRINT, MPP_AT_1X
from hemil.encode.feature_files.step import choose_step, measure_step
from hemil.errors import HemilError, UnusableSlide
from hemil.store import Bag

# The oldest STAMP files count pixels of 224 px tiles that span 256 microns.
OLD_STAMP_PX, OLD_STAMP_UM = 224, 256
MIN_MEASURED_TILES = 8  # Fewer may all lie apart, so their distance is no sure sign of their size.


def import_features(path: Path, mpp: float | None = None) -> Bag:
    """Read one slide's features. An empty or unreadable file raises `UnusableSlide`.

    `mpp` is the slide's scale. It turns positions in microns, as STAMP's are, into pixels, and
    never moves those that are pixels already.
    """
    read = READERS.get(path.suffix.lower())
    if read is None:
        raise HemilError(f"{path} is not a feature file. Give one of: {', '.join(READERS)}.")
    if not path.exists():
        raise HemilError(f"There is no feature file at {path}. Check the path and its mount.")
    try:
        contents = read(path)
        features = _finite_features(contents, path)
        bag = _place_tiles(features, contents, mpp)
    except BadContents as error:
        raise UnusableSlide(f"{path} {error}.") from error
    size_px = _number(contents, "tile_size_px") or _number(contents, "patch_size")
    return replace(
        bag,
        size_px=round(size_px) if size_px else None,
        encoder=_encoder_name(contents),
        fingerprint=str(contents.attributes.get(FINGERPRINT, "")),
    )


def _encoder_name(contents: Contents) -> str:
    """Name what made the features: TITAN's vectors are as wide as those of the tiles it reads."""
    name = contents.attributes.get("encoder", contents.attributes.get("extractor"))
    if isinstance(name, str):
        return name
    if not contents.is_whole_slide:
        return ""
    # Trident names a slide encoder only by the folder that it wrote to.
    found = re.search(r"slide_features_([^/\\]+)/?$", str(contents.attributes.get("savetodir")))
    return found[1] if found else "a slide encoder"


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


def _tile_um(contents: Contents, step_px: float | None, mpp: float | None) -> float | None:
    """Return the side of tiles placed in pixels, by the slide's scale or else by Trident's."""
    side_px = _number(contents, "patch_size_level0") or _stated_step_px(contents) or step_px
    if not mpp and (magnification := _number(contents, "level0_magnification")):
        mpp = MPP_AT_1X / magnification
    if side_px and mpp:
        return side_px * mpp
    size_px, target = _number(contents, "patch_size"), _number(contents, "target_magnification")
    return size_px * MPP_AT_1X / target if size_px and target else None


def _place_tiles(features: np.ndarray, contents: Contents, slide_mpp: float | None) -> Bag:
    is_marked = bool(np.any(contents.attributes.get("in_microns")))
    stated_mpp = None if is_marked else _number(contents, "level0_mpp")
    mpp = slide_mpp or stated_mpp
    if contents.coords is None:
        return Bag(features, mpp=mpp)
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
        return Bag(features, mpp=mpp)  # A lone tile of unknown size, or placeholders like zeros.

    unit_um = 1.0 if step_um or is_marked else None
    if not step_um and contents.is_stamp and round(step) == OLD_STAMP_PX:
        unit_um = OLD_STAMP_UM / OLD_STAMP_PX
    # A file that states its scale was made from pixels at that scale, so it leads back to them.
    scale = unit_um / (stated_mpp or slide_mpp or 1.0) if unit_um else 1.0
    if step * scale < 1:
        raise BadContents(f"has tiles {step:g} apart. Give `coords` in level-0 pixels")
    tile_um: float | None
    if unit_um:
        tile_um = (step_um or step) * scale * (mpp or 1.0)
    else:
        tile_um = _tile_um(contents, step if len(coords) >= MIN_MEASURED_TILES else None, mpp)
    in_microns = bool(unit_um and not mpp)
    return Bag(
        features,
        np.rint(coords * scale).astype(np.int64),
        round(step * scale, 6),
        1.0 if in_microns else mpp,
        in_microns=in_microns,
        tile_um=tile_um,
    )
