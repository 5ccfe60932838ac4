"""Rows of a table of predictions, as arrays."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from hemil.outcomes.task import Calibration, Columns, Scores, Task

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Predictions:
    """What one model says of some slides or patients, beside their outcomes."""

    ids: np.ndarray
    patient_ids: np.ndarray
    y: np.ndarray
    scores: Scores
    calls: Columns
    covariates: np.ndarray | None = None
    """Encoded, where a metric is to be adjusted for them."""

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def from_table(cls, table: "pd.DataFrame", task: Task, *, with_outcomes: bool = True) -> Self:
        """Gather rows that have an outcome, or else any rows, whose `y` is then all 0."""
        outcomes, y = table[list(task.outcome_columns)].to_numpy(), np.zeros(len(table), int)
        if with_outcomes:
            y = task.encode((outcomes[:, 0] if outcomes.shape[1] == 1 else outcomes).tolist())
        calls = {
            name: table[name].to_numpy(str if name in task.text_columns else float)
            for name in task.prediction_columns
            if name not in task.score_columns
        }
        return cls(
            table["slide_id"].to_numpy(str),
            table["patient_id"].to_numpy(str),
            y,
            table[task.score_columns].to_numpy(float),
            calls,
        )

    def take(self, which: np.ndarray) -> Self:
        arrays = {name: a[which] for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        return replace(self, **arrays, calls={name: c[which] for name, c in self.calls.items()})

    def of_patients(self) -> "PatientSlides":
        return PatientSlides(self)


class PatientSlides:
    """Each patient's slides side by side, to be reduced to one row a patient."""

    def __init__(self, slides: Predictions) -> None:
        self.slides = slides.take(np.argsort(slides.patient_ids, kind="stable"))
        self.ids, self._starts, self._counts = np.unique(
            self.slides.patient_ids, return_index=True, return_counts=True
        )

    def first(self, values: np.ndarray) -> np.ndarray:
        return values[self._starts]

    def highest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self._starts)

    def agree(self, values: np.ndarray) -> np.ndarray:
        differs = values != self.first(values).repeat(self._counts, axis=0)
        return ~self.highest(differs.reshape(len(values), -1).any(1))

    def mean(self, values: np.ndarray) -> np.ndarray:
        means = np.add.reduceat(values, self._starts).T / self._counts
        # The mean of equal numbers may differ from them in its last bit, and so break a tie.
        return np.where(self.agree(values), self.first(values).T, means).T

    def merge(self, y: np.ndarray, scores: Scores, calibration: Calibration) -> Predictions:
        """Out-of-fold slides may have had a calibration of their own, so unanimous ones decide."""
        fresh = calibration.calls(scores)
        calls = {
            name: np.where(self.agree(own), self.first(own), fresh[name])
            for name, own in self.slides.calls.items()
        }
        covariates = None if self.slides.covariates is None else self.mean(self.slides.covariates)
        return Predictions(self.ids, self.ids, y, scores, calls, covariates)
