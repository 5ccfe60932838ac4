"""Opening HDF5, PyTorch and Zarr files. None of them may run code."""

import errno
import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hemil.encode.feature_files.contents import BadContents, Contents, read_group, read_matrix
from hemil.encode.feature_files.exporting import FINGERPRINT
from hemil.errors import HemilError
from hemil.store import read_bag


@contextmanager
def _blame_the_file(kind: str) -> Iterator[None]:
    """Turn a parser's errors, which are of any type, into ours; let the machine's pass."""
    try:
        yield
    except (BadContents, MemoryError):
        raise
    except Exception as error:
        # A truncated archive makes torch seek before the start of the file, which is EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        if "can't allocate memory" in str(error):  # torch's allocator raises RuntimeError.
            raise MemoryError(str(error)) from error
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise BadContents(f"cannot be read as {kind} ({cause}). Copy or make it again") from error


def _read_hdf5(path: Path) -> Contents:
    import h5py

    # Many network file systems cannot lock.
    with _blame_the_file("HDF5"), h5py.File(path, "r", locking=False) as file:
        return read_group(file)


def _read_torch(path: Path) -> Contents:
    import torch

    def as_array(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)

    # Trident saves a NumPy array. These rebuild arrays of plain numbers, and nothing else.
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "efdilq"}]
    allowed += [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    with _blame_the_file("a PyTorch file"), path.open("rb") as file:
        try:
            with torch.serialization.safe_globals(allowed), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected pickle protocol")
                saved = torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise BadContents(
                "is damaged, or holds Python objects, which are never loaded because they can "
                "run code. Save the features as a bare tensor"
            ) from None
        if isinstance(saved, dict):
            return read_group({key: as_array(value) for key, value in saved.items()})
        return read_group({"features": as_array(saved)})


def _check_zarr_array(array: Any) -> None:
    codecs = (*array.filters, *array.compressors)
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs):
        raise BadContents("is stored with pickle, which can run code. Save it without that codec")
    # Zarr reads a lost chunk as zeros. It also omits a chunk of zeros: a lone tile at the origin.
    if array.size > 2 and array.nchunks_initialized < array.nchunks:
        raise BadContents(
            f"lacks chunks of `{array.basename or 'features'}`. Copy it again; if they are all "
            "zeros, save it with `write_empty_chunks`"
        )


def _read_zarr(path: Path) -> Contents:
    import zarr

    with _blame_the_file("Zarr"):
        node: Any = zarr.open(path, mode="r")
        if isinstance(node, zarr.Array):
            _check_zarr_array(node)
            return Contents(read_matrix(node, "features"), is_whole_slide=node.ndim == 1)
        if {"format_version", "crc32"} <= set(node.attrs):
            return _read_own_bag(path)
        for name, array in node.arrays():
            if name in ("features", "feats", "coords"):
                _check_zarr_array(array)
        return read_group(node)


def _read_own_bag(path: Path) -> Contents:
    try:
        bag = read_bag(path)
    except HemilError as error:
        raise BadContents(f"cannot be read. {str(error).rstrip('.')}") from error
    if bag.screened is not None:
        raise BadContents("holds the estimates of `--screen`. Embed the slide without it")
    described = {
        "encoder": bag.encoder,
        FINGERPRINT: bag.fingerprint,
        "level0_mpp": bag.mpp,
        "patch_size": bag.size_px,
        "patch_size_level0": bag.step,
        "in_microns": bag.in_microns,
    }
    return Contents(bag.features, bag.coords, described)


READERS: dict[str, Callable[[Path], Contents]] = {
    ".h5": _read_hdf5,
    ".hdf5": _read_hdf5,
    ".pt": _read_torch,
    ".pth": _read_torch,
    ".zarr": _read_zarr,
}
