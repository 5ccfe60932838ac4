"""Blood, pigment and marker, drawn on a picture of a slide. Sizes are in pixels."""

import cv2
import numpy as np


def noise(shape, grain, rng):
    """Smooth noise of unit spread. `grain` is its size along the rows and down the columns."""
    coarse = rng.normal(size=(int(shape[0] / grain[1]) + 2, int(shape[1] / grain[0]) + 2))
    kind = cv2.INTER_AREA if min(grain) < 1 else cv2.INTER_CUBIC
    return cv2.resize(coarse, shape[::-1], interpolation=kind)


def with_pool(picture, colour, centre, width, grain, *, depth=0.2, stretch=1, seed=0):
    """Put a mottled pool with a wavy edge in the tissue's place; return where it lies too."""
    rng, shape = np.random.default_rng(seed), picture.shape[:2]
    y, x = np.indices(shape)
    distance = np.hypot((x - centre[0]) / stretch, y - centre[1]) / (width / 2)
    pool = distance + 0.08 * noise(shape, (width / 4,) * 2, rng) < 1
    amount = (1 + depth * noise(shape, (grain, grain), rng)).clip(0.1)[..., None]
    mottled = 255 * (np.array(colour) / 255) ** amount
    return np.where(pool[..., None], mottled, picture).astype(np.uint8), pool


def with_marker(picture, colour, row, width, streak, opacity, *, length=30, paint=False, seed=0):
    """Draw a bent stroke across the picture, with streaks `length` times as long as wide.

    `opacity` is that of the driest and the wettest streaks. Ink absorbs, and paint covers.
    """
    rng, shape = np.random.default_rng(seed), picture.shape[:2]
    y, x = np.indices(shape, np.float32)
    y += 0.04 * shape[1] * np.sin(5 * x / shape[1])
    streaks = noise(shape, (length * streak, streak), rng)
    streaks = cv2.remap(streaks, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    stroke = (abs(y - row) < width / 2) & (abs(x / shape[1] - 0.5) < 0.47)
    amount = (stroke * np.interp(streaks, (-1, 1), opacity))[..., None]
    if paint:
        return (picture * (1 - amount) + np.array(colour) * amount).astype(np.uint8), stroke
    return (picture * (np.array(colour) / 255) ** amount).astype(np.uint8), stroke
