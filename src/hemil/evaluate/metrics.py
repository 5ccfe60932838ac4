"""The metrics of a set of slides or patients."""

from collections.abc import Sequence

import numpy as np

from hemil.evaluate.bootstrap import Bounds, Estimate, Resamples, Share, estimate, point_values
from hemil.evaluate.cases import Cases, number_patients
from hemil.evaluate.ranking import Auc, AveragePrecision

PER_CLASS = ("auc", "f1", "average_precision", "sensitivity", "specificity", "brier")
OVERALL = ("auc", "accuracy", "f1", "balanced_accuracy", *PER_CLASS[2:])


def metric_names(classes: Sequence[str]) -> list[str]:
    per_class = [f"{metric}_{name}" for name in classes for metric in PER_CLASS]
    return [*OVERALL, *(per_class if len(classes) > 2 else [])]


class _OneAgainstRest:
    """The metrics of one class that its cases allow."""

    def __init__(self, cases: Cases, index: int, patients: np.ndarray, n_patients: int) -> None:
        self._index = index
        truth, scores = cases.labels == index, cases.probabilities[:, index]
        right = truth == (cases.predicted == index)
        self._shares = {"brier": Share((scores - truth) ** 2, patients, n_patients)}
        for name, side in (("sensitivity", truth), ("specificity", ~truth)):
            if side.any():
                self._shares[name] = Share(right[side], patients[side], n_patients)
        self._rankings: dict[str, Auc | AveragePrecision] = {}
        if truth.any() and not truth.all():
            self._rankings["auc"] = Auc(truth, scores, patients, n_patients)
            self._rankings["average_precision"] = AveragePrecision(truth, scores, patients)

    def bounds(self, resamples: Resamples) -> dict[str, Bounds]:
        parts = {**self._shares, **self._rankings}
        found = {name: part.bounds(resamples, self._index) for name, part in parts.items()}
        if self._rankings:
            found["f1"] = self._f1(resamples)
        return found

    def _f1(self, resamples: Resamples) -> Bounds:
        positives, negatives = self._shares["sensitivity"], self._shares["specificity"]
        hits, n_positive = positives.sums(resamples)
        rejections, n_negative = negatives.sums(resamples)
        errors = (n_positive - hits) + (n_negative - rejections)
        inside, outside = resamples.phantoms[self._index]
        inside, outside = inside * positives.patient_size, outside * negatives.patient_size
        low = 2 * hits / (2 * hits + errors + inside + outside)
        high = 2 * (hits + inside) / (2 * (hits + inside) + errors)
        return np.clip(np.stack([low, high]), 0, 1)


class Metrics:
    """Every metric that is defined for these cases; the others are absent from the results.

    Of two classes, metrics are those of `positive`. Beyond two, they are plain means over the
    classes that are present, and each class has its own as `<metric>_<class>`.
    """

    def __init__(self, cases: Cases, classes: Sequence[str], positive: int | None) -> None:
        self._classes, self._positive = classes, positive
        patients, self._n_patients = number_patients(cases.patient_ids)
        self._present = np.unique(cases.labels).tolist()
        self._accuracy = Share(cases.labels == cases.predicted, patients, self._n_patients)
        errors = cases.probabilities - np.eye(len(classes))[cases.labels]
        self._half_brier = Share((errors**2).sum(axis=1) / 2, patients, self._n_patients)
        self._views = {
            index: _OneAgainstRest(cases, index, patients, self._n_patients)
            for index in (range(len(classes)) if positive is None else [positive])
        }

    def values(self) -> dict[str, float]:
        return point_values(self._statistics, self._n_patients, len(self._classes))

    def estimates(self, *, n_resamples: int, seed: int) -> dict[str, Estimate]:
        shape = self._n_patients, len(self._classes)
        return estimate(self._statistics, *shape, n_resamples=n_resamples, seed=seed)

    def _statistics(self, resamples: Resamples) -> dict[str, Bounds]:
        by_class = {index: view.bounds(resamples) for index, view in self._views.items()}
        if self._positive is None:
            found = self._macro(by_class)
            found["brier"] = 2 * self._half_brier.bounds(resamples)
        else:
            found = by_class[self._positive]
            if len(self._present) == 2:
                found["balanced_accuracy"] = (found["sensitivity"] + found["specificity"]) / 2
        found["accuracy"] = self._accuracy.bounds(resamples)
        return found

    def _macro(self, by_class: dict[int, dict[str, Bounds]]) -> dict[str, Bounds]:
        found = {
            f"{metric}_{self._classes[index]}": bounds
            for index, metrics in by_class.items()
            for metric, bounds in metrics.items()
        }
        if len(self._present) > 1:
            for metric in PER_CLASS:
                found[metric] = np.mean([by_class[i][metric] for i in self._present], axis=0)
            found["balanced_accuracy"] = found["sensitivity"]
        return found
