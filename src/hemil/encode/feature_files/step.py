"""The distance between neighbouring tiles, from their positions."""

import numpy as np
from jaxtyping import Float

TOLERANCE = 0.02
"""Distances this close are the same one: STAMP's pitch drifts, and positions are rounded."""


def measure_step(coords: Float[np.ndarray, "tile 2"]) -> float | None:
    """Return the commonest distance to the nearest tile; `None` if all lie in one place.

    Gaps between x values would not do, because CLAM starts a new grid at each piece of tissue.
    """
    from scipy.spatial import KDTree

    places = np.unique(coords, axis=0)
    if len(places) < 2:
        return None
    distances = np.sort(KDTree(places).query(places, k=[2], p=np.inf)[0].ravel())
    starts = np.searchsorted(distances, distances * (1 - TOLERANCE))
    ends = np.searchsorted(distances, distances * (1 + TOLERANCE), side="right")
    counts = ends - starts
    # In a thin sample of the tiles, the nearest is most often a few steps away. The step is then
    # a shorter distance that is also common and goes into the commonest evenly.
    ratios = distances[counts.argmax()] / distances
    divides = np.abs(ratios - np.round(ratios)) <= TOLERANCE * ratios
    first = np.argmax(divides & (4 * counts >= counts.max()))
    return float(np.median(distances[starts[first] : ends[first]]))


def choose_step(stated: float | None, measured: float | None) -> float | None:
    """Trust the file's tile size unless tiles lie closer: not every tool records an overlap."""
    if stated is None or (measured is not None and measured < 0.95 * stated):
        return measured
    return stated
