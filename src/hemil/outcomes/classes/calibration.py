"""From logits to probabilities, a call, and the classes that cannot be ruled out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int64

from hemil.outcomes.patients import conformal_floor, patient_weights
from hemil.outcomes.task import Calibration, Columns, Outputs, Scores

if TYPE_CHECKING:
    from hemil.outcomes.classes import Classes

# Bounds on the spread of the calibrated logits. The lower one is above zero, so that a model
# that does worse than chance is flattened and never turned upside down.
MIN_SPREAD, MAX_SPREAD = 0.01, 10.0
# Folds that straddle the threshold by less than this merely agree that the slide is borderline.
DISAGREEMENT = 0.3


def log_softmax(logits: Float[np.ndarray, "*case class"]) -> Float[np.ndarray, "*case class"]:
    logits = np.asarray(logits, np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


class Scaling(NamedTuple):
    """p = softmax(slope * logits + offsets), with slope > 0."""

    slope: float
    offsets: list[float]

    def probabilities(self, logits: Outputs) -> Scores:
        return np.exp(log_softmax(self.slope * np.asarray(logits, np.float64) + self.offsets))


def fit_calibration(
    logits: Outputs, labels: Int64[np.ndarray, " case"], weights: np.ndarray | None = None
) -> Scaling:
    """Fit by likelihood, with Platt's softened targets: few slides never prove certainty."""
    from scipy.optimize import minimize  # Slow to import, and prediction does not need it.

    n_classes = logits.shape[1]
    centre = logits.mean(0)
    x = logits - centre
    x -= x.mean(1, keepdims=True)
    spread = float(x.std()) or 1.0
    x /= spread
    doubt = 1 / (np.bincount(labels, weights)[labels, None] + 2)
    targets = np.where(np.eye(n_classes)[labels], 1 - doubt, doubt / (n_classes - 1))
    each = 1 if weights is None else weights[:, None]

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(theta[0] * x + theta[1:])
        error = each * (np.exp(log_p) - targets)
        return -(each * targets * log_p).sum(), np.r_[(error * x).sum(), error.sum(0)]

    bounds = [(MIN_SPREAD, MAX_SPREAD)] + [(None, None)] * n_classes
    theta = minimize(loss, np.r_[1.0, np.zeros(n_classes)], jac=True, bounds=bounds).x
    slope = float(theta[0]) / spread
    return Scaling(slope, (theta[1:] - slope * centre).tolist())


@dataclass(frozen=True)
class ClassCalibration(Calibration):
    task: "Classes"
    slope: float
    offsets: list[float]
    threshold: float | None
    """Of two classes, the positive one is called from this probability on."""
    shares: list[float]
    """Beyond two, the class that most exceeds its share is called. If equal, the likeliest."""
    floors: list[float] | None = None
    """A class is ruled out below its floor. Formats 1 to 3 have none."""

    @classmethod
    def fit(
        cls,
        task: "Classes",
        logits: Outputs,
        labels: np.ndarray,
        patient_ids: np.ndarray,
        coverage: float,
        call: str | None,
    ) -> Self:
        weights, n_classes = patient_weights(patient_ids), len(task.classes)
        scaling = fit_calibration(logits, labels, weights)
        p = scaling.probabilities(logits)

        def floor(index: int, share: float) -> float | None:
            own = labels == index
            return conformal_floor(p[own, index], patient_ids[own], share)

        shares, threshold = np.average(p, 0, weights).tolist(), None
        if call == "likeliest" or (call is None and task.positive is None):
            shares = [1 / n_classes] * n_classes
        if (positive := task.positive_index) is not None:
            # For calibrated probabilities, the positive class's share is the threshold with the
            # best balanced accuracy. A search of the ROC curve would overfit these very slides.
            threshold = shares[positive]
            if task.sensitivity:
                lowest = float(p[labels == positive, positive].min())
                threshold = floor(positive, task.sensitivity) or lowest
        floors = [floor(index, coverage) or 0.0 for index in range(n_classes)]
        return cls(task, *scaling, threshold, shares, floors)

    @classmethod
    def from_json(cls, task: "Classes", saved: dict[str, Any]) -> Self:
        rule = {key: saved[key] for key in ("threshold", "shares")}
        return cls(task, **saved["calibration"], **rule)

    def to_json(self) -> dict[str, Any]:
        saved = super().to_json()
        rule = {key: saved["calibration"].pop(key) for key in ("threshold", "shares")}
        return saved | {"classes": self.task.classes, "positive": self.task.positive} | rule

    def scores(self, outputs: Outputs) -> Scores:
        return Scaling(self.slope, self.offsets).probabilities(outputs)

    def called(self, p: Scores) -> Int64[np.ndarray, " case"]:
        if (positive := self.task.positive_index) is None:
            return (p / self.shares).argmax(1)
        return np.where(p[:, positive] >= self.threshold, positive, 1 - positive)

    def possible(self, p: Scores) -> Bool[np.ndarray, "case class"]:
        """The called class is always among them, so that no set is empty."""
        return (p >= self.floors) | np.eye(p.shape[1], dtype=bool)[self.called(p)]

    def calls(self, scores: Scores) -> Columns:
        names = np.array(self.task.classes)
        sets = [""] * len(scores)
        if self.floors:
            sets = ["|".join(names[row]) for row in self.possible(scores)]
        calls = {"predicted": names[self.called(scores)], "set": np.array(sets, str)}
        if self.threshold is not None:
            calls["threshold"] = np.full(len(scores), self.threshold)
        return calls

    def describe(self) -> str:
        task = self.task
        if len(set(self.shares)) == 1 and not task.sensitivity:
            return "likeliest"
        if self.threshold is not None:
            aim = f"sensitivity {task.sensitivity:g}" if task.sensitivity else "balanced"
            return f"{aim}: {task.positive} if p_{task.positive} >= {self.threshold:.8g}"
        pairs = zip(task.score_columns, self.shares, strict=True)
        return f"balanced: highest of {', '.join(f'{p} / {share:.8g}' for p, share in pairs)}"

    def disagree(self, fold_scores: Scores) -> bool:
        spread = np.ptp(fold_scores, axis=0).max()
        return bool(np.ptp(self.called(fold_scores)) and spread > DISAGREEMENT)
