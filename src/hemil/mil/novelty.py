"""How unlike the training slides a slide is, by its mean feature."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

N_AXES = 32
MAX_SLIDES = 2048
N_SPREADS = 4


@dataclass(frozen=True)
class Novelty:
    """A Mahalanobis distance under probabilistic PCA of the training slides' mean features."""

    centre: Float[np.ndarray, " feature"]
    spread: Float[np.ndarray, " feature"]
    axes: Float[np.ndarray, "axis feature"]
    """The main axes, each as long as the share of a step along it that is forgiven."""

    def distance(self, means: Float[np.ndarray, "*slide feature"]) -> Float[np.ndarray, "*slide"]:
        z = (means - self.centre) / self.spread
        return np.linalg.norm(z - z @ self.axes.T @ self.axes, axis=-1) / z.shape[-1] ** 0.5


def fit_novelty(means: Float[np.ndarray, "slide feature"]) -> Novelty:
    centre, spread = means.mean(0), means.std(0)
    spread = np.maximum(spread, 0.1 * spread.mean() or 1.0)
    z = (means[:: -(-len(means) // MAX_SLIDES)] - centre) / spread
    _, lengths, axes = np.linalg.svd(z, full_matrices=False)
    n_axes = min(N_AXES, len(lengths) // 4)
    variances = lengths**2 + 1e-12
    rest = variances[n_axes:].sum() / (z.shape[1] - n_axes)
    forgiven = (1 - np.sqrt(rest / variances[:n_axes])).clip(0)
    return Novelty(centre, spread, np.ascontiguousarray(axes[:n_axes] * forgiven[:, None] ** 0.5))


def novelty_limit(distances: Float[np.ndarray, " slide"]) -> float:
    """Return the distance past which a slide is flagged, from out-of-fold distances."""
    logs = np.log(distances + 1e-12)
    spread = 1.4826 * np.median(abs(logs - np.median(logs)))
    return float(np.exp(max(np.median(logs) + N_SPREADS * spread, np.quantile(logs, 0.99))))
