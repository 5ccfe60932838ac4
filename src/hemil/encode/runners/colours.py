"""Folding the normalisation of pixels into a network's first convolution.

Rounding normalised pixels to bf16 would cost pale tiles a cosine of 0.001 to 0.02. A grey level
less a whole number is exact.
"""

import numpy as np
from jaxtyping import Float32

from hemil.encode.spec import Spec


def fold_colours(
    kernel: Float32[np.ndarray, "output 3 height width"],
    bias: Float32[np.ndarray, " output"],
    spec: Spec,
    *,
    whole: bool,
) -> Float32[np.ndarray, " 3"]:
    """Change a convolution in place to take each grey level less an origin, and return that.

    This is exact, except that any padding has the origin's colour.
    """
    mean, std = 255 * np.array([spec.mean, spec.std], np.float32)
    origin = mean.round() if whole else mean
    kernel /= std[:, None, None]
    bias += kernel.sum(axis=(2, 3)) @ (origin - mean)
    return origin
