"""A kernel logistic regression of mined tiles, by Nyström's method."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn import functional as F

from hemil.mil.aggregator import Examples
from hemil.mil.focal.mining import TileSet, take
from hemil.mil.focal.scorer import N_LANDMARKS, kernel, on_sphere
from hemil.outcomes.classes.logistic import fit_logistic

PENALTY = 1.0
MAX_AGAINST = 16_384
CLUSTERED_TILES = 6144
LEAST_EIGENVALUE = 1e-3


class Mined(NamedTuple):
    """The tiles for and against one class, on the unit sphere."""

    tiles: Float[Tensor, "tile direction"]
    is_telling: Bool[np.ndarray, " tile"]
    parts: Int64[np.ndarray, " tile"]
    length: float
    """Of the median tile, before it was put on the sphere."""


def gather(
    tile_set: TileSet, examples: Examples, parts: np.ndarray, whitening: Tensor, seed: int
) -> Mined:
    rng, rows = np.random.default_rng(seed), dict(tile_set.telling)
    for slide, rounds in tile_set.against.items():
        met = torch.cat(rounds).unique()
        rows[slide] = met[rng.permutation(len(met))[: 1 + MAX_AGAINST // len(tile_set.against)]]
    tiles = torch.cat([take(examples.read(slide).features, own) for slide, own in rows.items()])
    slides = np.repeat(list(rows), [len(own) for own in rows.values()])
    white, is_telling = tiles @ whitening, np.isin(slides, list(tile_set.telling))
    return Mined(on_sphere(white), is_telling, parts[slides], float(white.norm(dim=1).median()))


def choose_landmarks(mined: list[Mined], seed: int) -> Float[Tensor, "landmark direction"]:
    """Return centres of clusters of the tiles: at most half for the telling ones."""
    from sklearn.cluster import KMeans  # Slow to import, and many studies never get here.

    rng, centres = np.random.default_rng(seed), []
    for side in (True, False):
        tiles = torch.cat([own.tiles[own.is_telling == side] for own in mined]).numpy()
        sample = np.unique(rng.permutation(tiles)[:CLUSTERED_TILES], axis=0)
        n_centres = max(1, min(N_LANDMARKS // 2, len(sample) // 2))
        means = KMeans(n_centres, init="random", n_init=1, max_iter=5, random_state=0).fit(sample)
        centres.append(F.normalize(torch.from_numpy(means.cluster_centers_), dim=1))
    return torch.cat(centres)


def fit_kernel(mined: Mined, landmarks: Tensor, n_parts: int) -> Float[Tensor, "part landmark+1"]:
    """Return each part's weights and bias, fitted on the other parts."""
    values, axes = torch.linalg.eigh(kernel(landmarks.double(), landmarks.double()))
    basis = (axes / values.sqrt())[:, values > LEAST_EIGENVALUE].float()
    features = kernel(mined.tiles, landmarks) @ basis
    centre = features.mean(0)
    x, y = features.sub_(centre).numpy(), mined.is_telling.astype(np.int64)
    others = [mined.parts != part for part in range(n_parts)]
    fitted = zip(*(fit_logistic(x[rows], y[rows], 2, PENALTY) for rows in others), strict=True)
    weights, biases = (torch.from_numpy(np.stack(part)[:, 1]) for part in fitted)
    return torch.cat([weights @ basis.T, (biases - weights @ centre)[:, None]], 1)
