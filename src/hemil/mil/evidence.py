"""Tile scores on one scale for all slides and aggregators, fitted on slide labels alone."""

import numpy as np
from jaxtyping import Float, Int64

# A tile supports a class by half once it outscores this share of the tiles of other classes'
# slides. Their median tile gets sigmoid(-STEEPNESS).
HALF_QUANTILE = 0.95
STEEPNESS = 3.0


def log_odds(logits: Float[np.ndarray, "tile class"]) -> Float[np.ndarray, "tile class"]:
    """Return each class's log-odds against the rest."""
    rest = [np.delete(logits, index, axis=1) for index in range(logits.shape[1])]
    return logits - np.logaddexp.reduce(rest, axis=2).T


def fit_anchors(
    tile_logits: Float[np.ndarray, "tile class"], labels: Int64[np.ndarray, " tile"]
) -> Float[np.ndarray, "2 class"]:
    """Return each class's usual and high log-odds on tiles whose slide has another label."""
    anchors = []
    for index, scores in enumerate(log_odds(tile_logits).T):
        others = scores[labels != index]
        anchors.append(np.quantile(others if len(others) else scores, [0.5, HALF_QUANTILE]))
    return np.stack(anchors, axis=1)


def support(
    tile_logits: Float[np.ndarray, "tile class"], anchors: Float[np.ndarray, "2 class"]
) -> Float[np.ndarray, "tile class"]:
    """Return, from 0 to 1, how far each tile goes beyond those of the other classes' slides."""
    usual, high = anchors
    z = (log_odds(tile_logits) - high) / np.maximum(high - usual, 1e-6)
    return np.exp(-np.logaddexp(0, -STEEPNESS * z))
