"""A bag as the files that CLAM, Trident or STAMP would have written."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from hemil.errors import HemilError
from hemil.store import Bag, atomic

Layout = Literal["clam", "trident", "stamp"]
Attributes = dict[str, Any]
MPP_AT_1X = 10.0
FINGERPRINT = "hemil_fingerprint"


def export_features(bag: Bag, path: Path, layout: Layout, slide_id: str, mark: str = "") -> None:
    """Write one slide's files under the folder `path`. In them, `mark` ends the encoder's name."""
    if layout not in LAYOUTS:
        raise HemilError(f"There is no layout '{layout}'. Use one of: {', '.join(LAYOUTS)}.")
    if bag.screened is not None:
        raise HemilError(f"'{slide_id}' holds the estimates of `--screen`. Embed it without that.")
    files = exported_files(path, layout, slide_id, bag.encoder)
    LAYOUTS[layout](replace(bag, encoder=bag.encoder + mark), slide_id, *files)


def exported_files(folder: Path, layout: Layout, slide_id: str, encoder: str) -> list[Path]:
    """Return where a slide's files go."""
    names = {
        "clam": [f"h5_files/{slide_id}.h5", f"pt_files/{slide_id}.pt"],
        "trident": [
            f"patches/{slide_id}_patches.h5",
            f"features_{encoder or 'hemil'}/{slide_id}.h5",
        ],
        "stamp": [f"{slide_id}.h5"],
    }
    return [folder / name for name in names[layout]]


def _write_hdf5(
    path: Path, arrays: dict[str, np.ndarray | None], attributes: dict[str, Attributes]
) -> None:
    """Write what is known. `attributes` are listed by array, with `/` for the file's own."""
    import h5py

    with atomic(path) as partial, h5py.File(partial, "w", locking=False) as file:
        for name, array in arrays.items():
            if array is not None:
                file[name] = array
        for name, values in attributes.items():
            if name in file:
                file[name].attrs.update({k: v for k, v in values.items() if v is not None})


def _scale(bag: Bag) -> Attributes:
    """Return what importing needs, beyond a layout's own attributes, to place the tiles."""
    return {"level0_mpp": bag.mpp, "in_microns": 1 if bag.in_microns else None}


def _origin(bag: Bag, key: str) -> Attributes:
    return {key: bag.encoder, FINGERPRINT: bag.fingerprint or None}


def _lacks(what: str, slide_id: str, layout: str) -> HemilError:
    return HemilError(
        f"The {layout} layout needs {what}, which the features of slide '{slide_id}' came "
        "without. Export them in the clam layout."
    )


def _write_clam(bag: Bag, slide_id: str, h5: Path, pt: Path) -> None:
    import torch

    features = np.asarray(bag.features, np.float32)
    grid = {
        "name": slide_id,
        "patch_size": round(bag.step) if bag.step else None,
        "patch_level": 0,
        "downsample": (1.0, 1.0),
        "tile_size_px": bag.size_px,
        **_scale(bag),
    }
    _write_hdf5(
        h5,
        {"features": features, "coords": bag.coords},
        {"coords": grid, "features": _origin(bag, "encoder")},
    )
    # Given a path, torch would write the temporary name into the archive.
    with atomic(pt) as partial, partial.open("wb") as file:
        torch.save(torch.tensor(features), file)


def _write_trident(bag: Bag, slide_id: str, patches: Path, features: Path) -> None:
    if bag.coords is None or not bag.step:
        raise _lacks("tile positions", slide_id, "trident")
    side = round(bag.step)
    size_px = bag.size_px or side
    grid = {
        "name": slide_id,
        "patch_size": size_px,
        "patch_size_level0": side,
        "overlap": 0,
        **_scale(bag),
    }
    if bag.mpp:
        # Trident works out a tile's level-0 side from the ratio of these two, so it is exact.
        magnification = max(1, round(MPP_AT_1X / bag.mpp))
        grid["level0_magnification"] = magnification
        grid["target_magnification"] = magnification * size_px / side
    _write_hdf5(patches, {"coords": bag.coords}, {"coords": grid})
    _write_hdf5(
        features,
        {"features": np.asarray(bag.features, np.float32), "coords": bag.coords},
        {"coords": grid, "features": {"name": slide_id, **_origin(bag, "encoder")}},
    )


def _write_stamp(bag: Bag, slide_id: str, h5: Path) -> None:
    if bag.coords is None or not bag.step or not bag.mpp:
        raise _lacks("tile positions and a scale", slide_id, "stamp")
    described = {
        "unit": "um",
        "tile_size_um": bag.step * bag.mpp,
        "tile_size_px": bag.size_px,
        **_origin(bag, "extractor"),
        "feat_type": "tile",
        **_scale(bag),
    }
    # STAMP's own float16 would round the features, and overflow beyond 65,504.
    arrays: dict[str, np.ndarray | None] = {
        "feats": np.asarray(bag.features, np.float32),
        "coords": (bag.coords * bag.mpp).astype(np.float32),
    }
    _write_hdf5(h5, arrays, {"/": described})


LAYOUTS: dict[str, Callable[..., None]] = {
    "clam": _write_clam,
    "trident": _write_trident,
    "stamp": _write_stamp,
}
