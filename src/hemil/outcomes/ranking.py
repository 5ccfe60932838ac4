"""How well scores rank one class above the rest: AUC and average precision."""

import numpy as np
from jaxtyping import Bool, Float, Int

from hemil.outcomes.bootstrap import Bounds, Resamples, Share
from hemil.outcomes.metrics import Influence
from hemil.outcomes.patients import number_patients


def placements(
    truth: Bool[np.ndarray, " case"], scores: Float[np.ndarray, " case"]
) -> Float[np.ndarray, " case"]:
    """Return the share of the other class that each case is rightly ranked against.

    Ties count half. Over either class, the mean is the AUC (DeLong et al. 1988).
    """
    shares = np.empty(len(scores))
    for side, signed in ((truth, scores), (~truth, -scores)):
        own, others = signed[side], np.sort(signed[~side])
        beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
        shares[side] = beaten / (2 * len(others))
    return shares


def auc(truth: Bool[np.ndarray, " case"], scores: Float[np.ndarray, " case"]) -> float:
    return float(placements(truth, scores)[truth].mean())


def auc_influence(truths: np.ndarray, scores: np.ndarray, patient_ids: np.ndarray) -> Influence:
    """DeLong's method, with a patient's slides summed as in Obuchowski (1997).

    `scores` has a column per column of `truths`; with several, the AUC is their mean.
    """
    patients, n_patients = number_patients(patient_ids)
    aucs, class_sizes, pulls = [], [], np.zeros(len(patients))
    for truth, column in zip(truths.T, scores.T, strict=True):
        shares = placements(truth, column)
        aucs.append(shares[truth].mean())
        class_sizes.append([len(np.unique(patients[side])) for side in (truth, ~truth)])
        for side, size in zip((truth, ~truth), class_sizes[-1], strict=True):
            unbiased = np.sqrt(size / max(1, size - 1))
            pulls[side] += (shares[side] - aucs[-1]) / side.sum() * unbiased
    by_patient = np.bincount(patients, pulls / len(aucs), n_patients)
    # The error of as many coin flips as there are pairs of patients.
    least_error = 0.5 / np.sqrt(np.prod(class_sizes, axis=1).sum())
    return Influence(float(np.mean(aucs)), by_patient, np.min(class_sizes) - 1, least_error)


class Auc:
    """The AUC under patient weights.

    It is the sum of the two classes' mean placements less the observed AUC (Hajek's projection).
    That is exact for equal weights, and a resample costs the same for ten tiles or ten million.
    """

    def __init__(
        self,
        truth: Bool[np.ndarray, " case"],
        scores: Float[np.ndarray, " case"],
        patients: Int[np.ndarray, " case"],
        n_patients: int,
    ) -> None:
        shares = placements(truth, scores)
        self._observed = shares[truth].mean()
        self._sides = [Share(shares[side], patients[side], n_patients) for side in (truth, ~truth)]

    def bounds(self, resamples: Resamples, class_index: int = 0) -> Bounds:
        auc, real_pairs = -self._observed, 1.0
        for side, phantom in zip(self._sides, resamples.phantoms[class_index], strict=True):
            amount, count = side.sums(resamples)
            auc = auc + amount / count
            real_pairs = real_pairs * count / (count + phantom * side.patient_size)
        auc = np.clip(auc, 0, 1)
        return np.stack([auc * real_pairs, 1 - (1 - auc) * real_pairs])


class AveragePrecision:
    """The mean, over positive cases, of the precision at that case's score."""

    def __init__(
        self,
        truth: Bool[np.ndarray, " case"],
        scores: Float[np.ndarray, " case"],
        patients: Int[np.ndarray, " case"],
    ) -> None:
        order = np.argsort(-scores, kind="stable")
        sides = order[truth[order]], order[~truth[order]]
        self._patients = [patients[side] for side in sides]
        self._patient_size = len(sides[0]) / len(np.unique(self._patients[0]))
        # How many cases of each side score at least as high as each positive one.
        self._n_above = [
            np.searchsorted(-scores[side], -scores[sides[0]], "right") for side in sides
        ]

    def bounds(self, resamples: Resamples, class_index: int = 0) -> Bounds:
        weights = [resamples.weights.take(side, axis=1) for side in self._patients]
        above, totals = [], []
        for side, n_above in zip(weights, self._n_above, strict=True):
            running = np.zeros((len(side), side.shape[1] + 1), side.dtype)
            np.cumsum(side, axis=1, out=running[:, 1:])
            above.append(running.take(n_above, axis=1))
            totals.append(running[:, -1])
        hits, called = above[0], above[0] + above[1]
        phantom = resamples.phantoms[class_index].sum(axis=0) * self._patient_size
        n_positive = totals[0] + phantom
        # The phantom is a positive case, ranked last or first.
        low = np.vecdot(weights[0], hits / called) + phantom * n_positive / (n_positive + totals[1])
        first = phantom.astype(hits.dtype)[:, None]
        high = np.vecdot(weights[0], (hits + first) / (called + first)) + phantom
        return np.minimum(np.stack([low, high]) / n_positive, 1)
