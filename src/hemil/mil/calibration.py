"""From logits to probabilities and a call, fitted on out-of-fold predictions."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int64

# Bounds on the spread of the calibrated logits. The lower one is above zero, so that a model
# that does worse than chance is flattened and never turned upside down.
MIN_SPREAD, MAX_SPREAD = 0.01, 10.0


def log_softmax(logits: Float[np.ndarray, "*slide class"]) -> Float[np.ndarray, "*slide class"]:
    logits = np.asarray(logits, np.float64)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


@dataclass(frozen=True)
class Calibration:
    """p = softmax(slope * logits + offsets), with slope > 0."""

    slope: float
    offsets: list[float]

    def probabilities(
        self, logits: Float[np.ndarray, "*slide class"]
    ) -> Float[np.ndarray, "*slide class"]:
        return np.exp(log_softmax(self.slope * np.asarray(logits, np.float64) + self.offsets))


def fit_calibration(
    logits: Float[np.ndarray, "slide class"], labels: Int64[np.ndarray, " slide"]
) -> Calibration:
    """Fit by likelihood, with Platt's softened targets: few slides never prove certainty."""
    from scipy.optimize import minimize  # Slow to import, and prediction does not need it.

    n_classes = logits.shape[1]
    centre = logits.mean(0)
    x = logits - centre
    x -= x.mean(1, keepdims=True)
    spread = float(x.std()) or 1.0
    x /= spread
    doubt = 1 / (np.bincount(labels)[labels, None] + 2)
    targets = np.where(np.eye(n_classes)[labels], 1 - doubt, doubt / (n_classes - 1))

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        log_p = log_softmax(theta[0] * x + theta[1:])
        error = np.exp(log_p) - targets
        return -(targets * log_p).sum(), np.r_[(error * x).sum(), error.sum(0)]

    bounds = [(MIN_SPREAD, MAX_SPREAD)] + [(None, None)] * n_classes
    theta = minimize(loss, np.r_[1.0, np.zeros(n_classes)], jac=True, bounds=bounds).x
    slope = float(theta[0]) / spread
    return Calibration(slope, (theta[1:] - slope * centre).tolist())


def call(
    probabilities: Float[np.ndarray, " class"],
    classes: list[str],
    positive: str | None,
    threshold: float | None,
    shares: list[float],
) -> str:
    """Return the positive class from its threshold on.

    Beyond two classes, return the one that most exceeds its share. Equal shares give the likeliest.
    """
    if positive is None or threshold is None:
        return classes[int((probabilities / shares).argmax())]
    index = classes.index(positive)
    return classes[index if probabilities[index] >= threshold else 1 - index]


def describe_call(
    classes: list[str], positive: str | None, threshold: float | None, shares: list[float]
) -> str:
    """Say how `call` chooses, so that a table's reader can repeat it."""
    if len(set(shares)) == 1:
        return "likeliest"
    if threshold is not None:
        return f"balanced: {positive} if p_{positive} >= {threshold:.8g}"
    ratios = (f"p_{name} / {share:.8g}" for name, share in zip(classes, shares, strict=True))
    return f"balanced: highest of {', '.join(ratios)}"
