"""From the samples that a file stores to 8-bit RGB."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Num

from hemil.slide.levels import Pixels

Samples = Num[np.ndarray, "height width channel"]
_CAMERA_BITS = (8, 10, 12, 14, 16, 32)
_STEP_PX = 4
"""Pixels this far apart differ by the tissue's detail, even where a plane is subsampled."""


def from_ycbcr(samples: Samples) -> Samples:
    """Convert full-range YCbCr, as JPEG defines it."""
    if samples.dtype != np.uint8:
        raise NotImplementedError("YCbCr of more than 8 bits")
    return cv2.cvtColor(np.ascontiguousarray(samples[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)


def looks_ycbcr(tiles: Sequence[Pixels]) -> bool | None:
    """Say whether the stored planes of a brightfield image are YCbCr or RGB, if they show it.

    Detail is mostly light and dark: it lies in all three planes of RGB, and in the first of YCbCr.
    """
    steps = [max(_STEP_PX, max(tile.shape) // 64) for tile in tiles]
    thinned = [tile[::n, ::n] for tile, n in zip(tiles, steps, strict=True)]
    pixels = np.concatenate([tile.reshape(-1, 3) for tile in thinned]).astype(np.float32)
    luma, blue, red = (pixels - (0, 128, 128)).T
    beyond_white = luma + np.maximum(1.772 * blue, 1.402 * red) > 290
    if beyond_white.mean() > 0.2:
        return False
    if ((luma > 200) & (np.hypot(blue, red) < 6)).mean() > 0.2:  # Glass.
        return True
    first, second, third = np.diff(pixels, axis=0, prepend=pixels[:1]).T
    if first.std() < 2:
        return None
    others = second + third
    if others.std() > first.std() and (first * others).mean() > 0.5 * first.std() * others.std():
        return False
    if max(second.std(), third.std()) < 0.6 * first.std() and np.hypot(blue, red).mean() < 80:
        return True
    return None


def bits_used(tiles: Sequence[Samples]) -> int:
    """Return the depth of the camera: it often fills only 12 bits of 16, and files rarely say so.

    Floats from 0 to 1 have 0. Brightfield is never so dark as to leave two top bits unused.
    """
    peak = max((float(np.nanmax(tile[..., :3])) for tile in tiles), default=2**15)
    if peak < 2 and tiles[0].dtype.kind == "f":
        return 0
    bits = next((bits for bits in _CAMERA_BITS if peak < 2**bits), _CAMERA_BITS[-1])
    return min(bits, 15) if tiles and tiles[0].dtype == np.int16 else bits


def to_8_bits(samples: Samples, bits: int) -> Samples:
    """Return the top 8 of `bits`; larger values are white."""
    result = np.empty(samples.shape, np.uint8)
    for top in range(0, len(samples), 256):  # One strip may be the whole image.
        band = samples[top : top + 256]
        if samples.dtype.kind == "f":
            band = np.nan_to_num(band * (255 / max(1, 2**bits - 1)) + 0.5, nan=255)
        else:
            band = band >> (bits - 8)
        result[top : top + 256] = band.clip(0, 255)
    return result
