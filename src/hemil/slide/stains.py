"""Haematoxylin and eosin: each slide's stain matrix, and the separation of a tile by it.

Equations 6 to 8 of the paper, after Vahadane et al. (2016), IEEE Trans Med Imaging 35(8).
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
from jaxtyping import Float, UInt8

from hemil.errors import HemilError
from hemil.store.files import check_format, read_json, write_json

FORMAT_VERSION = 1
SPARSITY = 0.1
"""The λ of Eq. 7."""
MIN_PIXELS, MAX_PIXELS = 200, 20_000
MAX_STEPS = 200
MAX_COSINE = 0.99
"""Stains more alike than this cannot be told apart."""

Stains = Float[np.ndarray, "2 3"]
"""Unit vectors of optical density: haematoxylin, then eosin."""
Array = TypeVar("Array", bound=Any)

# Ruifrok and Johnston (2001), Anal Quant Cytol Histol 23(4).
STANDARD_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
STANDARD_STAINS /= np.linalg.norm(STANDARD_STAINS, axis=1, keepdims=True)
_DENSITY_OF = np.log(255 / np.arange(256).clip(min=1)).astype(np.float32)


@dataclass(frozen=True)
class StainFit:
    stains: Stains
    fallback: str = ""
    """Why `stains` are the standard ones and not the slide's own, if so."""


def optical_density(pixels: UInt8[np.ndarray, "*pixel 3"]) -> Float[np.ndarray, "*pixel 3"]:
    """Eq. 6: log(I₀ / I), with I₀ = 255 and black read as 1."""
    return _DENSITY_OF[pixels]


def densities(od: Array, stains: Array, sparsity: float = SPARSITY) -> Array:
    """Solve Eq. 7 for H: od[..., pixel, 3] and stains[..., 2, 3] give [..., pixel, 2].

    Both are NumPy arrays, or both torch tensors. With two stains the non-negative lasso has a
    closed form: solve without the sign constraint, clip the other stain's amount at zero, and
    give this stain what that leaves.
    """
    cosine = (stains[..., :1, :] * stains[..., 1:, :]).sum(-1)[..., None]
    own = od @ stains.swapaxes(-1, -2) - sparsity
    others = od @ stains[..., [1, 0], :].swapaxes(-1, -2) - sparsity
    other_amount = (others - cosine * own) / (1 - cosine**2).clip(min=1e-6)
    return (own - cosine * other_amount.clip(min=0)).clip(min=0)


def fit_stains(
    pixels: UInt8[np.ndarray, "*pixel 3"], method: Literal["vahadane", "macenko"] = "vahadane"
) -> StainFit:
    """Fit a stain matrix to the stained ones among `pixels`, or fall back on the standard one."""
    fit = _macenko if method == "macenko" else vahadane
    od = optical_density(pixels.reshape(-1, 3))
    red, green, blue = od.T
    # Both stains absorb green most. Glass, dust and most ink do not; black has lost its hue.
    od = od[(2 * green - red - blue > 0.05) & (green > 0.12) & (green < 4)]
    if len(od) < MIN_PIXELS:
        return StainFit(STANDARD_STAINS, "too few pixels are stained")
    if len(od) > MAX_PIXELS:
        od = od[np.random.default_rng(0).choice(len(od), MAX_PIXELS, replace=False)]
    stains = fit(od)
    main, second, _ = np.linalg.svd(od, compute_uv=False)
    if second < 0.01 * main or not stains[0] @ stains[1] <= MAX_COSINE:
        return StainFit(STANDARD_STAINS, "the tissue shows only one colour")
    # Haematoxylin is blue, so it absorbs more red, and less blue, than eosin.
    return StainFit(stains[np.argsort(stains[:, 2] - stains[:, 0])])


def vahadane(od: Float[np.ndarray, "pixel 3"], sparsity: float = SPARSITY) -> Stains:
    """Minimise Eq. 7 by turns over H and each column of W. A stain that no pixel uses is NaN."""
    stains = STANDARD_STAINS.copy()
    for _ in range(MAX_STEPS):
        amounts = densities(od, stains.astype(od.dtype), sparsity)
        overlap, pull = amounts[:, 0] @ amounts[:, 1], amounts.T @ od
        before = stains.copy()
        for this, other in ((0, 1), (1, 0)):
            direction = (pull[this] - overlap * stains[other]).clip(min=0)
            if direction.any():
                stains[this] = direction / np.linalg.norm(direction)
        if np.abs(stains - before).max() < 1e-4:
            break
    stains[~amounts.any(axis=0)] = np.nan
    return stains


def _macenko(od: Float[np.ndarray, "pixel 3"]) -> Stains:
    try:
        from histomicstk.preprocessing.color_deconvolution import separate_stains_macenko_pca
    except ImportError as error:
        raise HemilError(
            f"`stains: {{method: macenko}}` needs HistomicsTK ({error}). Install it with "
            "`pip install --no-deps -r envs/histomicstk.txt`, or use `method: vahadane`."
        ) from error
    try:
        with np.errstate(all="ignore"):
            # The faint pixels are already gone.
            stains = separate_stains_macenko_pca(od.T.astype(float), minimum_magnitude=0)[:, :2].T
            stains = (stains * np.sign(stains.sum(axis=1, keepdims=True))).clip(min=0)
            return stains / np.linalg.norm(stains, axis=1, keepdims=True)
    except (ValueError, IndexError):  # Pixels of one colour leave it nothing to choose from.
        return np.full((2, 3), np.nan)


def write_stains(path: Path, fit: StainFit, method: str) -> None:
    h, e = fit.stains.round(8).tolist()
    about = {"format_version": FORMAT_VERSION, "method": method, "fallback": fit.fallback}
    write_json(path, {"h": h, "e": e, **about})


def read_stains(path: Path) -> Stains:
    stored = read_json(path)
    check_format(path, stored.get("format_version"), FORMAT_VERSION)
    return np.array([stored["h"], stored["e"]])
