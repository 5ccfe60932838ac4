"""The metrics of a predicted value.

An error has no worst case for the bootstrap's phantom to take. So these intervals come from each
patient's pull, on a scale that makes the metric nearly normal.
"""

from typing import ClassVar

import numpy as np

from hemil.outcomes.bootstrap import Bounds, Estimate, Resamples
from hemil.outcomes.metrics import Influence, Metrics, margin

METRICS = ("spearman", "pearson", "r2", "mae", "coverage", "interval_width")


def _sum_below(values: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return for each case the sum of the amounts of cases with lower values. Ties count half."""
    _, place = np.unique(values, return_inverse=True)
    totals = np.bincount(place, amounts)
    return (totals.cumsum() - totals / 2)[place]


def pearson(a: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the correlation, and each case's influence on it."""
    u, v = ((x - x.mean()) / x.std() for x in (a, b))
    r = float(np.clip(np.mean(u * v), -1, 1))
    return r, u * v - r * (u**2 + v**2) / 2


def spearman(a: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the rank correlation, and each case's influence on it."""
    ranks = [_sum_below(x, np.ones(len(x))) for x in (a, b)]
    r, influence = pearson(*ranks)
    u, v = ((rank - rank.mean()) / rank.std() for rank in ranks)
    # A case also raises the rank of each one above it.
    for x, rank, slopes in ((a, ranks[0], v - r * u), (b, ranks[1], u - r * v)):
        influence += _sum_below(-x, slopes) / rank.std()
    return r, influence - influence.mean()


class ValueMetrics(Metrics):
    associations: ClassVar = {"pearson": -1, "spearman": -1}

    def influence(self) -> Influence | None:
        y, predicted = self.cases.y, self.cases.scores[:, 0]
        if not (np.ptp(y) and np.ptp(predicted)):
            return None
        (r, influence), n = spearman(y, predicted), self.n_patients
        return Influence(r, self.pulls(influence, n - 2), n - 3, 1 / n, span=2)

    def resampled(self, resamples: Resamples) -> dict[str, Bounds]:
        y, low, high = self.cases.y, self.cases.calls["low"], self.cases.calls["high"]
        if np.isnan(low).any():
            return {}
        return {"coverage": self.share((low <= y) & (y <= high)).bounds(resamples)}

    def derived(self) -> dict[str, Estimate]:
        y, predicted, calls = self.cases.y, self.cases.scores[:, 0], self.cases.calls
        found = {"mae": self._ratio(abs(y - predicted), np.ones(len(y)))}
        if np.isfinite(width := np.mean(calls["high"] - calls["low"])):
            found["interval_width"] = Estimate(float(width), np.nan, np.nan)
        if np.ptp(y):
            value, low, high = self._ratio((y - predicted) ** 2, (y - y.mean()) ** 2)
            found["r2"] = Estimate(1 - value, 1 - high, 1 - low)
        if np.ptp(y) and np.ptp(predicted):
            found["pearson"] = self._correlation(*pearson(y, predicted))
            found["spearman"] = self._correlation(*spearman(y, predicted))
        return found

    def _ratio(self, above: np.ndarray, below: np.ndarray) -> Estimate:
        """Return a ratio of means, with its interval on the log scale."""
        value, n = float(above.mean() / below.mean()), self.n_patients
        if not value:
            return Estimate(value, np.nan, np.nan)
        pulls = self.pulls(above / above.mean() - below / below.mean(), n - 2)
        half = margin(float(np.linalg.norm(pulls)), _effective_freedom(pulls, n - 2))
        return Estimate(value, *(value * np.exp([-half, half])).tolist())

    def _correlation(self, r: float, influence: np.ndarray) -> Estimate:
        """On Fisher's scale, and never narrower than for normal data."""
        n, z = self.n_patients, np.arctanh(np.clip(r, -1 + 1e-9, 1 - 1e-9))
        if n < 4 or abs(r) > 1 - 1e-9:
            return Estimate(r, np.nan, np.nan)
        pulls = self.pulls(influence, n - 2) * np.cosh(z) ** 2
        half = margin(max(float(np.linalg.norm(pulls)), (n - 3) ** -0.5), n - 2)
        return Estimate(r, *np.tanh([z - half, z + half]).tolist())


def _effective_freedom(pulls: np.ndarray, most: int) -> float:
    """Satterthwaite's degrees of freedom: a variance that a few outliers make is itself unsure."""
    squares = pulls**2
    scatter = len(squares) * squares.var()
    return min(most, 2 * squares.sum() ** 2 / scatter) if scatter else most
