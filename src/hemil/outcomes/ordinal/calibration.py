"""Probabilities as for classes; the call and the set follow the order."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int64

from hemil.outcomes.classes import Classes
from hemil.outcomes.classes.calibration import ClassCalibration
from hemil.outcomes.patients import patient_weights
from hemil.outcomes.task import Outputs, Scores


def expected_rank(p: Scores) -> Float[np.ndarray, " case"]:
    return p @ np.arange(p.shape[1])


@dataclass(frozen=True)
class OrdinalCalibration(ClassCalibration):
    cuts: list[float] | None = None
    """The expected ranks at which the call moves up a class. `None` if the config names a call."""

    @classmethod
    def fit(
        cls,
        task: Classes,
        logits: Outputs,
        labels: np.ndarray,
        patient_ids: np.ndarray,
        coverage: float,
        call: str | None,
    ) -> Self:
        """Cut so that each class is called as often as it occurs.

        The likeliest class is seldom the first or the last, which costs agreement.
        """
        fitted = super().fit(task, logits, labels, patient_ids, coverage, call)
        if call:
            return fitted
        weights = patient_weights(patient_ids)
        below = np.bincount(labels, weights, len(task.classes)).cumsum()
        ranks = expected_rank(fitted.scores(logits))
        cuts = np.quantile(ranks, below[:-1] / below[-1], weights=weights, method="inverted_cdf")
        return replace(fitted, cuts=cuts.tolist())

    def called(self, p: Scores) -> Int64[np.ndarray, " case"]:
        if self.cuts is None:
            return super().called(p)
        return np.searchsorted(self.cuts, expected_rank(p))

    def possible(self, p: Scores) -> Bool[np.ndarray, "case class"]:
        """A class between two possible ones is possible."""
        own = super().possible(p)
        return (own.cumsum(1) > 0) & (own[:, ::-1].cumsum(1)[:, ::-1] > 0)

    def describe(self) -> str:
        if self.cuts is None:
            return super().describe()
        pairs = zip(self.task.classes[1:], self.cuts, strict=True)
        return f"expected rank, from 0: {', '.join(f'{n} above {cut:.8g}' for n, cut in pairs)}"
