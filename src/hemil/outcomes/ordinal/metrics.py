"""The metrics that use the order of classes, beside those that do not."""

from typing import ClassVar

import numpy as np

from hemil.outcomes.bootstrap import Bounds, Resamples
from hemil.outcomes.classes import Classes
from hemil.outcomes.classes.metrics import ClassMetrics
from hemil.outcomes.metrics import Influence
from hemil.outcomes.predictions import Predictions


class OrdinalMetrics(ClassMetrics):
    """Quadratic kappa is 1 - the mean squared step from label to call / the same by chance."""

    associations: ClassVar = ClassMetrics.associations | {"kappa": -1}

    def __init__(self, task: Classes, cases: Predictions) -> None:
        super().__init__(task, cases)
        self._n_steps = len(task.classes) - 1
        y, called = cases.y, self.called
        self._error = self.share(abs(y - called) / self._n_steps)
        self._moments = [self.share(v) for v in ((y - called) ** 2, y**2 + called**2, y, called)]

    def influence(self) -> Influence | None:
        y, called = self.cases.y, self.called
        if not np.ptp(y):
            return None
        seen = (y - called) ** 2
        by_chance = y**2 + called**2 - 2 * (y * called.mean() + called * y.mean())
        expected = by_chance.mean() + 2 * y.mean() * called.mean()
        ratio = seen.mean() / expected
        pulls = ratio * (by_chance - by_chance.mean()) - (seen - seen.mean())
        n_informative = min(self.n_patients, int(len(y) - np.bincount(y).max()))
        pulls = self.pulls(pulls / expected, n_informative)
        return Influence(1 - ratio, pulls, n_informative - 1, 1 / self.n_patients, span=2)

    def resampled(self, resamples: Resamples) -> dict[str, Bounds]:
        found = super().resampled(resamples)
        found["mae"] = self._n_steps * self._error.bounds(resamples)
        if np.ptp(self.cases.y):
            (seen, count), *sums = (moment.sums(resamples) for moment in self._moments)
            squares, y, called = (amount / count for amount, _ in sums)
            kappa = 1 - seen / count / np.maximum(squares - 2 * y * called, 1e-9)
            # Each class has a phantom, which brings a kappa of -1 or of 1.
            phantom = resamples.phantoms.sum(axis=(0, 1)) * self._error.patient_size
            found["kappa"] = (kappa * count + np.outer([-1, 1], phantom)) / (count + phantom)
        return found
