"""A slide's tile features and positions, stored as Zarr."""

import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float32, Int64

from hemil.errors import HemilError
from hemil.store.files import atomic, check_format, read_json

if TYPE_CHECKING:
    from torch_geometric.data import Data

# Only a screened bag is of format 2: a reader of format 1 would take it for a whole one.
FORMAT_VERSION = 2
CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Bag:
    """One slide's tile features and positions."""

    features: Float32[np.ndarray, "tile feature"]
    coords: Int64[np.ndarray, "tile 2"] | None = None
    """Level-0 x and y of each tile's top left corner; `None` if an imported file has none."""
    step: float | None = None
    """Distance between neighbouring tiles, and a tile's side, in the unit of `coords`."""
    mpp: float | None = None
    """Microns per unit of `coords`, where known."""
    size_px: int | None = None
    """Side of a tile as the encoder was given it, where known."""
    encoder: str = ""
    in_microns: bool = False
    """Whether `coords` are microns, for want of the slide's scale. `mpp` is then 1."""
    tile_um: float | None = field(default=None, compare=False)
    """Side of a tile in microns, where the bag has just been imported and that is known."""
    flaws: dict[str, float] = field(default_factory=dict, compare=False)
    """The shares of `blurred` and `inked` tiles, where the bag has just been embedded."""
    screened: Bool[np.ndarray, " tile"] | None = field(default=None, compare=False)
    """The tiles whose features are only a screen's estimates."""
    fingerprint: str = ""
    """Of the encoder, where hemil made the features: two encoders may have one name and width."""

    def to_pyg(self) -> "Data":
        """Return the tile graph for PyTorch Geometric: `x`, `edge_index` and, if known, `pos`."""
        from hemil.mil.graph import to_pyg  # Only on use: the store stands below the models.

        return to_pyg(self)


def scales_differ(side: float, other: float) -> bool:
    """Whether tiles' sides are nearer to a step of magnification apart than to being equal.

    What scanners call 20x differs by up to a fifth.
    """
    return max(side, other) > 2**0.5 * min(side, other)


def _checksum(arrays: dict[str, np.ndarray]) -> int:
    checksum = 0
    for array in arrays.values():
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def write_bag(path: Path, bag: Bag) -> None:
    import zarr  # Slow to import, and most users of the store need no bags.

    arrays: dict[str, np.ndarray] = {"features": np.asarray(bag.features, np.float32)}
    if bag.coords is not None:
        arrays["coords"] = np.asarray(bag.coords, np.int64)
    if bag.screened is not None:
        arrays["screened"] = bag.screened[:, None]
    attributes: dict[str, Any] = {
        "format_version": 1 if bag.screened is None else FORMAT_VERSION,
        "encoder": bag.encoder,
        "fingerprint": bag.fingerprint,
        "mpp": None if bag.mpp is None else float(bag.mpp),
        "step": None if bag.step is None else float(bag.step),
        "size_px": None if bag.size_px is None else int(bag.size_px),
        "in_microns": bag.in_microns,
        "arrays": list(arrays),
        "crc32": _checksum(arrays),
    }
    with atomic(path) as partial:
        group = zarr.create_group(partial, attributes=attributes)
        for name, array in arrays.items():
            # Equal chunks: Zarr pads the last one to full size.
            rows = -(-len(array) // -(-len(array) // CHUNK_ROWS))
            group.create_array(name, data=array, chunks=(rows, array.shape[1]), compressors=None)


def bag_attributes(path: Path) -> dict[str, Any]:
    """Return what a bag says of itself, without Zarr. Reading it says why there is nothing."""
    with suppress(OSError, HemilError, KeyError):
        return read_json(path / "zarr.json")["attributes"]
    return {}


def read_bag(path: Path) -> Bag:
    """Read a bag and check it whole: Zarr itself would read a lost chunk as zeros."""
    import zarr

    def damaged(cause: object) -> HemilError:
        return HemilError(
            f"The bag of slide '{path.stem}' is damaged ({cause}). Delete {path} and run again."
        )

    if not path.is_dir():
        raise HemilError(f"There is no bag at {path}. Run the `embeddings` target first.")
    try:
        group = zarr.open_group(path, mode="r", zarr_format=3, use_consolidated=False)
        attributes: dict[str, Any] = dict(group.attrs)
        check_format(path, attributes.get("format_version"), FORMAT_VERSION)
        arrays = {name: np.asarray(group[name]) for name in attributes["arrays"]}
    except (ValueError, KeyError, FileNotFoundError) as error:
        raise damaged(error) from error
    if not np.isfinite(arrays["features"]).all():
        raise damaged("it holds NaN or infinite features")
    if _checksum(arrays) != attributes["crc32"]:
        raise damaged("its checksum does not match")
    described = {key: attributes[key] for key in ("step", "mpp", "size_px", "encoder")}
    described["in_microns"] = attributes.get("in_microns", False)
    described["fingerprint"] = attributes.get("fingerprint", "")
    described["screened"] = arrays["screened"][:, 0] if "screened" in arrays else None
    return Bag(arrays["features"], arrays.get("coords"), **described)
