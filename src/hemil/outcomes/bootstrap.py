"""95% intervals by the Bayesian bootstrap over patients (Rubin 1981).

Each resample gives every patient a random weight, so none loses a rare class. A bootstrap only
knows the mistakes that it has seen, and gives 5 right out of 5 the interval 1 to 1. So each bound
also counts half a *phantom* patient: a wrong one for the worse bound, a right one for the better.
With a whole phantom, the interval of a proportion would be exactly Clopper and Pearson's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Float, Int

ALPHA = 0.05
PHANTOM_PATIENTS = 0.5
BLOCK_CELLS = 2**19

Bounds: TypeAlias = Float[np.ndarray, "2 resample"]
"""A metric in each resample, with the phantom against a high value and then for it."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Resamples:
    weights: Float[np.ndarray, "resample patient"]
    phantoms: Float[np.ndarray, "class 2 resample"]
    """For each class, the phantom's weight inside the class and outside it."""


Statistics: TypeAlias = Callable[[Resamples], dict[str, Bounds]]


class Share:
    """The mean over cases of an amount from 0 to 1, from each patient's totals."""

    def __init__(self, amounts: np.ndarray, patients: Int[np.ndarray, " case"], n_patients: int):
        counts = np.bincount(patients, minlength=n_patients)
        self._totals = np.stack([np.bincount(patients, amounts, n_patients), counts], axis=1)
        self.patient_size = len(patients) / max(1, int(np.count_nonzero(counts)))
        """The cases of an average patient, which is what a phantom brings."""

    def sums(self, resamples: Resamples) -> Float[np.ndarray, "2 resample"]:
        """Return the weighted amount and the weighted count of cases."""
        return (resamples.weights @ self._totals.astype(resamples.weights.dtype)).T

    def bounds(self, resamples: Resamples, class_index: int = 0) -> Bounds:
        amount, count = self.sums(resamples)
        phantom = resamples.phantoms[class_index].sum(axis=0) * self.patient_size
        return np.minimum(np.stack([amount, amount + phantom]) / (count + phantom), 1)


@lru_cache(maxsize=4)
def _phantoms(n_classes: int, n_resamples: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng([seed, 1])
    return rng.standard_gamma(PHANTOM_PATIENTS / 2, (n_classes, 2, n_resamples))


def _blocks(n_patients: int, n_classes: int, n_resamples: int, seed: int) -> Iterator[Resamples]:
    rng = np.random.default_rng([seed, 0])
    phantoms = _phantoms(n_classes, n_resamples, seed)
    size = max(16, BLOCK_CELLS // n_patients)
    for start in range(0, n_resamples, size):
        block = phantoms[..., start : start + size]
        weights = rng.standard_exponential((block.shape[-1], n_patients), np.float32)
        # float32 gives an exact zero now and then, which would empty a class of one patient.
        yield Resamples(np.maximum(weights, 1e-9, out=weights), block)


def point_values(statistics: Statistics, n_patients: int, n_classes: int) -> dict[str, float]:
    """Return each metric of the cases as they are: equal weights and no phantom."""
    observed = Resamples(np.ones((1, n_patients)), np.zeros((n_classes, 2, 1)))
    return {name: float(bounds[0, 0]) for name, bounds in statistics(observed).items()}


def estimate(
    statistics: Statistics, n_patients: int, n_classes: int, *, n_resamples: int, seed: int
) -> dict[str, Estimate]:
    """Return each metric with its interval."""
    values = point_values(statistics, n_patients, n_classes)
    blocks = [statistics(block) for block in _blocks(n_patients, n_classes, n_resamples, seed)]
    tail = max(0, round(ALPHA / 2 * (n_resamples + 1)) - 1)
    estimates = {}
    for name, value in values.items():
        lows, highs = np.sort(np.concatenate([block[name] for block in blocks], axis=1))
        low, high = float(lows[tail]), float(highs[-1 - tail])
        estimates[name] = Estimate(value, min(value, low), max(value, high))
    return estimates
