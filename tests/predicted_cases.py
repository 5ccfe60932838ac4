"""Made-up predictions as arrays, for the tests and simulations of metrics."""

from functools import cache

import numpy as np

from hemil.outcomes import Classes, Ordinal, Regression, Survival
from hemil.outcomes.predictions import Predictions


def classes_task(classes, positive=1):
    classes = list(classes)
    return Classes(
        name="label", classes=classes, positive=classes[positive] if len(classes) == 2 else None
    )


def predicted(y, scores, patients=None, **calls):
    ids = np.arange(len(y))
    scores = np.asarray(scores, float).reshape(len(y), -1)
    return Predictions(ids, ids if patients is None else np.asarray(patients), y, scores, calls)


def class_cases(labels, probabilities, patients=None):
    """The classes are a, b, c and so on, and the likeliest is called."""
    labels, p = np.asarray(labels, int), np.asarray(probabilities, float)
    if p.ndim == 1:
        p = np.stack([1 - p, p], axis=1)
    return predicted(labels, p, patients, predicted=np.array(list("abcde"))[p.argmax(axis=1)])


SIMULATED = {
    "ordinal": Ordinal(name="grade", classes=list("abcd")),
    "regression": Regression(name="value"),
    "survival": Survival(name="os", horizons=[2, 4, 8]),
}
TASKS = {"classes": classes_task("ab"), **SIMULATED}


def draw_outcomes(kind, rng, signal):
    """Return `y` for a standard normal signal. Values are skewed, and half the times censored."""
    noisy = signal + rng.normal(size=len(signal))
    if kind == "survival":
        time, end = rng.exponential(12 * np.exp(-signal)), rng.uniform(0, 20, len(signal))
        return np.column_stack([np.minimum(time, end), time < end])
    if kind == "regression":
        return 10 * np.exp(noisy / 3)
    return np.digitize(noisy, [0.7] if kind == "classes" else [-1.5, 0, 1.2])


def as_outputs(task, seen):
    """Return a network's outputs, given what it saw of the signal."""
    return np.outer(seen, np.arange(len(task.score_columns)) + 1)


@cache
def _calibration(kind):
    rng, task = np.random.default_rng(0), TASKS[kind]
    signal = rng.normal(size=2000)
    outputs = as_outputs(task, signal + 0.7 * rng.normal(size=2000))
    return task.calibrate(outputs, draw_outcomes(kind, rng, signal), np.arange(2000))


def simulate(kind, rng, n_patients, n_slides=1, strength=1.0):
    """Return two equally good models' predictions of the same cases."""
    calibration, patients = _calibration(kind), np.arange(n_patients).repeat(n_slides)
    signal = rng.normal(size=n_patients)
    y, both = draw_outcomes(kind, rng, strength * signal)[patients], []
    for _ in range(2):
        seen = signal[patients] + 0.7 * rng.normal(size=len(patients))
        scores = calibration.scores(as_outputs(calibration.task, seen))
        both.append(predicted(y, scores, patients, **calibration.calls(scores)))
    return both
