"""Tile scores on one scale for all slides and aggregators, fitted on slide labels alone."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float, Int64

# A tile supports a class by half once it outscores this share of the tiles of other classes'
# slides. Their median tile gets sigmoid(-STEEPNESS).
HALF_QUANTILE = 0.95
STEEPNESS = 3.0
ANCHOR_TILES = 256


def log_odds(logits: Float[np.ndarray, "tile class"]) -> Float[np.ndarray, "tile class"]:
    """Return each class's log-odds against the rest."""
    rest = [np.delete(logits, index, axis=1) for index in range(logits.shape[1])]
    return logits - np.logaddexp.reduce(rest, axis=2).T


def fit_anchors(
    tile_logits: Iterable[Float[np.ndarray, "tile class"]],
    labels: Int64[np.ndarray, " slide"] | None,
    focal_share: float,
) -> Float[np.ndarray, "2 class"]:
    """Return each class's usual and high log-odds on the tiles of slides with another label.

    With no labels, all slides count. As far as a single spot decides, high is what such a slide's
    top tile reaches: a twentieth of thousands of tiles would bury the lesion.
    """
    rng, anchors, scores, tops = np.random.default_rng(0), [], [], []
    for odds in map(log_odds, tile_logits):
        scores.append(rng.permutation(odds)[:ANCHOR_TILES])
        tops.append(odds.max(0))
    peaks = np.stack(tops)
    for index in range(peaks.shape[1]):
        is_own = np.ones(len(peaks), bool) if labels is None else labels == index
        rows = np.flatnonzero(~is_own | is_own.all())
        tiles = np.concatenate([scores[row][:, index] for row in rows])
        usual, high = np.quantile(tiles, [0.5, HALF_QUANTILE])
        anchors.append([usual, high + focal_share * max(np.median(peaks[rows, index]) - high, 0)])
    return np.transpose(anchors)


def support(
    tile_logits: Float[np.ndarray, "tile class"], anchors: Float[np.ndarray, "2 class"]
) -> Float[np.ndarray, "tile class"]:
    """Return, from 0 to 1, how far each tile goes beyond those of the other classes' slides."""
    usual, high = anchors
    z = (log_odds(tile_logits) - high) / np.maximum(high - usual, 1e-6)
    return np.exp(-np.logaddexp(0, -STEEPNESS * z))
