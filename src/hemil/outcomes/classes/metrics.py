"""The metrics of classes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hemil.outcomes.bootstrap import Bounds, Resamples
from hemil.outcomes.metrics import Influence, Metrics
from hemil.outcomes.predictions import Predictions
from hemil.outcomes.ranking import Auc, AveragePrecision, auc_influence

if TYPE_CHECKING:
    from hemil.outcomes.classes import Classes

PER_CLASS = ("auc", "f1", "average_precision", "sensitivity", "specificity", "brier")
OVERALL = ("auc", "accuracy", "f1", "balanced_accuracy", *PER_CLASS[2:])
OF_SETS = ("coverage", "single_share", "single_accuracy")


def net_benefit(truth: np.ndarray, p: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the decision curve of treating from each threshold on (Vickers and Elkin 2006)."""
    treated = p >= thresholds[:, None]
    hits, false_alarms = (treated & truth).mean(1), (treated & ~truth).mean(1)
    return hits - false_alarms * thresholds / (1 - thresholds)


class _OneAgainstRest:
    """The metrics of one class that its cases allow."""

    def __init__(self, metrics: "ClassMetrics", index: int) -> None:
        self._index, patients, n_patients = index, metrics.patients, metrics.n_patients
        truth, scores = metrics.cases.y == index, metrics.cases.scores[:, index]
        right = truth == (metrics.called == index)
        self._shares = {"brier": metrics.share((scores - truth) ** 2)}
        for name, side in (("sensitivity", truth), ("specificity", ~truth)):
            if side.any():
                self._shares[name] = metrics.share(right, side)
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


class ClassMetrics(Metrics):
    """Of two classes, metrics are those of the positive one.

    Beyond two, they are plain means over the classes that are present, and each class has its own
    as `<metric>_<class>`.
    """

    associations: ClassVar = {"auc": 0, "balanced_accuracy": 0}

    def __init__(self, task: "Classes", cases: Predictions) -> None:
        super().__init__(cases, len(task.classes))
        self._classes, self._positive = task.classes, task.positive_index
        self.called = task.encode(cases.calls["predicted"].tolist())
        self._present = np.unique(cases.y).tolist()
        self._shares = {name: self.share(*own) for name, own in self._tallies() if own[1].any()}
        errors = cases.scores - np.eye(len(task.classes))[cases.y]
        self._half_brier = self.share((errors**2).sum(axis=1) / 2)
        indices = range(len(task.classes)) if self._positive is None else [self._positive]
        self._views = {index: _OneAgainstRest(self, index) for index in indices}

    def _tallies(self) -> Iterator[tuple[str, tuple[np.ndarray, np.ndarray]]]:
        """Yield the metrics that are plain shares: which cases count, and among which."""
        y, everyone = self.cases.y, np.ones(len(self.cases), bool)
        yield "accuracy", (y == self.called, everyone)
        if self._positive is not None:
            yield "ppv", (y == self.called, self.called == self._positive)
            yield "npv", (y == self.called, self.called != self._positive)
        sets, place = np.unique(self.cases.calls.get("set", ""), return_inverse=True)
        if all(sets):  # Models of formats 1 to 3 give none.
            # A class of an older study may have a bar in its own name.
            inside = [[f"|{name}|" in f"|{own}|" for name in self._classes] for own in sets]
            possible = np.array(inside)[place]
            covered, single = possible[np.arange(len(y)), y], possible.sum(1) == 1
            yield "coverage", (covered, everyone)
            yield "single_share", (single, everyone)
            yield "single_accuracy", (covered, single)
            for index, name in enumerate(self._classes):
                yield f"coverage_{name}", (covered, y == index)

    def influence(self) -> Influence | None:
        if len(self._present) < 2:
            return None
        cases, columns = self.cases, self._present if self._positive is None else [self._positive]
        return auc_influence(cases.y[:, None] == columns, cases.scores[:, columns], self.patients)

    def resampled(self, resamples: Resamples) -> dict[str, Bounds]:
        by_class = {index: view.bounds(resamples) for index, view in self._views.items()}
        if self._positive is None:
            found = self._macro(by_class)
            found["brier"] = 2 * self._half_brier.bounds(resamples)
        else:
            found = by_class[self._positive]
            if len(self._present) == 2:
                found["balanced_accuracy"] = (found["sensitivity"] + found["specificity"]) / 2
        return found | {name: share.bounds(resamples) for name, share in self._shares.items()}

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
