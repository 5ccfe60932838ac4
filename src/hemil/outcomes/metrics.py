"""What the metrics of every kind of target share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Float

from hemil.outcomes.bootstrap import (
    ALPHA,
    Bounds,
    Estimate,
    Resamples,
    Share,
    estimate,
    point_values,
)
from hemil.outcomes.patients import number_patients
from hemil.outcomes.predictions import Predictions


def margin(error: float, degrees_of_freedom: float) -> float:
    """Return half the width of a 95% interval, by Student's t; NaN with no degree of freedom."""
    from scipy.special import stdtrit

    return float(error * stdtrit(degrees_of_freedom, 1 - ALPHA / 2))


class Difference(NamedTuple):
    """`value_a - value_b`, its 95% interval and its two-sided p-value."""

    value_a: float
    value_b: float
    difference: float
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan


@dataclass(frozen=True)
class Influence:
    """A metric, and each patient's pull on it: the squares of the pulls sum to its variance."""

    value: float
    pulls: Float[np.ndarray, " patient"]
    degrees_of_freedom: int
    least_error: float
    """Perfect scores show no variance, yet prove nothing of a few patients."""
    span: float = 1.0
    """The width of the metric's range."""

    @property
    def error(self) -> float:
        return max(float(np.linalg.norm(self.pulls)), self.least_error)

    def p_above(self, chance: float, *, out_of_fold: bool) -> float:
        """Return the one-sided p-value.

        Out of fold, a chance likeness of two patients helps twice, as each is scored by a model
        that learnt from the other. That doubles the variance under the null hypothesis.
        """
        from scipy.special import stdtr

        error = self.error * (np.sqrt(2) if out_of_fold else 1)
        return float(stdtr(self.degrees_of_freedom, (chance - self.value) / error))

    def widening(self, chance: float) -> float:
        """Return by how much an out-of-fold error is too small.

        The variance doubles for a model that learnt only noise (see `p_above`), and less as signal
        takes over. So it counts double up to 3 errors above chance, and once from 6.
        """
        return float(np.interp((self.value - chance) / self.error, [3, 6], [2, 1]) ** 0.5)

    def minus(self, other: "Influence", widening: float = 1) -> Difference:
        """Compare with another model on the same cases."""
        from scipy.special import stdtr

        difference = self.value - other.value
        if self.degrees_of_freedom < 1:
            return Difference(self.value, other.value, difference)
        error = widening * max(float(np.linalg.norm(self.pulls - other.pulls)), self.least_error)
        half = margin(error, self.degrees_of_freedom)
        p = float(2 * stdtr(self.degrees_of_freedom, -abs(difference) / error))
        low, high = max(-self.span, difference - half), min(self.span, difference + half)
        return Difference(self.value, other.value, difference, low, high, p)

    def minus_out_of_fold(self, other: "Influence", chance: float) -> Difference:
        """A model that learnt nothing often scores below chance out of fold, as each fold's excess
        of an outcome is the others' lack. So a lead over it must also be a lead over chance."""
        widening = max(self.widening(chance), other.widening(chance))
        found = self.minus(other, widening)
        if min(self.value, other.value) >= chance or self.degrees_of_freedom < 1:
            return found
        a, b = (
            own if own.value >= chance else replace(own, value=chance, pulls=0 * own.pulls)
            for own in (self, other)
        )
        fair = a.minus(b, widening)
        low, high = min(found.low, fair.low), max(found.high, fair.high)
        return found._replace(low=low, high=high, p=max(found.p, fair.p))


class Metrics(ABC):
    """Every metric that is defined for some cases; the others are absent from the results."""

    associations: ClassVar[dict[str, float]] = {}
    """The least value of each measure of association, by how its name starts. The greatest is 1."""

    def __init__(self, cases: Predictions, n_phantoms: int = 1) -> None:
        self.cases, self._n_phantoms = cases, n_phantoms
        self.patients, self.n_patients = number_patients(cases.patient_ids)

    def share(self, amounts: np.ndarray, among: np.ndarray | slice = slice(None)) -> Share:
        return Share(amounts[among], self.patients[among], self.n_patients)

    def pulls(self, influences: np.ndarray, n_informative: int) -> Float[np.ndarray, " patient"]:
        """Sum the cases' influences by patient, with Bessel's correction."""
        unbiased = np.sqrt(max(n_informative, 1) / max(n_informative - 1, 1))
        return np.bincount(self.patients, influences) / len(influences) * unbiased

    @abstractmethod
    def influence(self) -> Influence | None:
        """Return that of the task's headline metric, if it is defined."""

    @abstractmethod
    def resampled(self, resamples: Resamples) -> dict[str, Bounds]:
        """Return the metrics whose intervals come from the bootstrap."""

    def derived(self) -> dict[str, Estimate]:
        """Return the metrics whose intervals come from a formula."""
        return {}

    def values(self) -> dict[str, float]:
        found = point_values(self.resampled, self.n_patients, self._n_phantoms)
        return found | {name: own.value for name, own in self.derived().items()}

    def estimates(self, *, n_resamples: int, seed: int) -> dict[str, Estimate]:
        shape = self.n_patients, self._n_phantoms
        return estimate(self.resampled, *shape, n_resamples=n_resamples, seed=seed) | self.derived()

    def widened(self, metric: str, found: Estimate, factor: float) -> Estimate:
        """Return a metric's interval out of fold. Only a measure of association varies more."""
        least = [own for start, own in self.associations.items() if metric.startswith(start)]
        if factor == 1 or not least:
            return found
        low, high = (found.value + factor * (bound - found.value) for bound in found[1:])
        return Estimate(found.value, max(low, *least), min(high, 1))
