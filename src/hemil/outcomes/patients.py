"""Counting each patient once, however many slides they have."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

Ids = Sequence[str] | np.ndarray


def number_patients(patient_ids: Ids) -> tuple[Int[np.ndarray, " case"], int]:
    """Return each case's patient as a number from 0, and how many patients there are."""
    names, numbers = np.unique(patient_ids, return_inverse=True)
    return numbers, len(names)


def patient_weights(patient_ids: Ids) -> Float[np.ndarray, " case"]:
    """Return weights that sum to 1 over each patient's cases."""
    patients, _ = number_patients(patient_ids)
    return 1 / np.bincount(patients)[patients]


def patient_means(values: Float[np.ndarray, " case"], patient_ids: Ids) -> np.ndarray:
    """Return, for each case, the mean of its patient's values."""
    patients, _ = number_patients(patient_ids)
    return (np.bincount(patients, values) / np.bincount(patients))[patients]


def conformal_floor(values: np.ndarray, patient_ids: Ids, coverage: float) -> float | None:
    """Return the highest bound that a new patient's value reaches with probability `coverage`.

    Of n patients with a value each, it is the floor((n + 1)(1 - coverage))-th lowest (Vovk et al.
    2005). `None` if they are too few to promise that much.
    """
    order, weights = np.argsort(values), patient_weights(patient_ids)
    below = np.cumsum(weights[order]) - weights[order]
    allowed = order[below <= (weights.sum() + 1) * (1 - coverage) - 1 + 1e-9]
    return float(values[allowed[-1]]) if len(allowed) else None
