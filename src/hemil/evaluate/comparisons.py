"""Whether two models differ in AUC on the same cases."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hemil.errors import HemilError
from hemil.evaluate.bootstrap import ALPHA
from hemil.evaluate.cases import number_patients
from hemil.evaluate.ranking import placements


class AucDifference(NamedTuple):
    """`auc_a - auc_b`, its 95% interval and its two-sided p-value.

    The last three are NaN if a class has only one patient.
    """

    auc_a: float
    auc_b: float
    difference: float
    low: float
    high: float
    p: float


class AucInfluence:
    """A model's AUC and each patient's pull on it, from which variances follow.

    This is DeLong's method, with a patient's slides summed as in Obuchowski (1997). `scores` has
    a column per column of `truths`; with several, the AUC is their mean.
    """

    def __init__(self, truths: np.ndarray, scores: np.ndarray, patient_ids: np.ndarray) -> None:
        patients, n_patients = number_patients(patient_ids)
        aucs, class_sizes = [], []
        pulls = np.zeros(len(patients))
        for truth, column in zip(truths.T, scores.T, strict=True):
            shares = placements(truth, column)
            aucs.append(shares[truth].mean())
            sizes = [len(np.unique(patients[side])) for side in (truth, ~truth)]
            for side, size in zip((truth, ~truth), sizes, strict=True):
                unbiased = np.sqrt(size / max(1, size - 1))
                pulls[side] += (shares[side] - aucs[-1]) / side.sum() * unbiased
            class_sizes.append(sizes)
        self.auc = float(np.mean(aucs))
        self._pulls = np.bincount(patients, pulls / len(aucs), n_patients)
        self._degrees_of_freedom = np.min(class_sizes) - 1
        # Two perfect models show no variance, yet are not proven equal. The floor is the error of
        # as many coin flips as there are pairs of patients.
        self._least_error = 0.5 / np.sqrt(np.prod(class_sizes, axis=1).sum())

    def minus(self, other: "AucInfluence") -> AucDifference:
        """Compare with another model on the same cases."""
        from scipy.special import stdtr, stdtrit

        difference = self.auc - other.auc
        if self._degrees_of_freedom < 1:
            return AucDifference(self.auc, other.auc, difference, np.nan, np.nan, np.nan)
        error = max(np.linalg.norm(self._pulls - other._pulls), self._least_error)
        margin = float(error * stdtrit(self._degrees_of_freedom, 1 - ALPHA / 2))
        p = float(2 * stdtr(self._degrees_of_freedom, -abs(difference) / error))
        low, high = max(-1.0, difference - margin), min(1.0, difference + margin)
        return AucDifference(self.auc, other.auc, difference, low, high, p)


def paired_auc(
    truth: ArrayLike, scores_a: ArrayLike, scores_b: ArrayLike, patients: ArrayLike | None = None
) -> AucDifference:
    """Compare two models' scores for the positive class on the same slides.

    `truth` is 1 or True for positive slides. `patients` names each slide's patient; by default
    each slide is its own.
    """
    truth, a, b = np.asarray(truth), np.asarray(scores_a, float), np.asarray(scores_b, float)
    patients = np.arange(truth.size) if patients is None else np.asarray(patients)
    if truth.ndim != 1 or not truth.shape == a.shape == b.shape == patients.shape:
        raise HemilError("Give `paired_auc` flat arrays of one length, with an item per slide.")
    if set(truth.tolist()) != {0, 1}:
        raise HemilError("`truth` must hold both 0 and 1 (or False and True), and nothing else.")
    if not np.isfinite([a, b]).all():
        raise HemilError("Some scores are NaN or infinite. Leave those slides out for both models.")
    first, second = (AucInfluence(truth[:, None] == 1, s[:, None], patients) for s in (a, b))
    return first.minus(second)


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values for their number (Holm 1979). NaN stays NaN and is not counted."""
    values = np.array(p_values, float)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    scaled = values[order] * np.arange(len(order), 0, -1)
    values[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return values.tolist()
