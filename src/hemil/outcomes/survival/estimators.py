"""Cox regression, its baseline hazard, and the Kaplan-Meier curve.

lifelines and scikit-survival are the tests' oracles. The first takes longer to import than a
study takes to score, and the second is under the GPL.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Times = Float[np.ndarray, "case 2"]
"""Each case's time, and 1 if it ended in the event or 0 if it is censored."""


class Cox(NamedTuple):
    coefficients: Float[np.ndarray, " feature"]
    covariance: Float[np.ndarray, "feature feature"]


def fit_cox(x: Float[np.ndarray, "case feature"], y: Times, penalty: np.ndarray | float) -> Cox:
    """Maximise the partial likelihood, with Efron's ties, less `penalty * coefficient**2 / 2`."""
    order = np.lexsort([-y[:, 1], y[:, 0]])  # Of one time, the events come first.
    x, time, events = x[order] - x.mean(0), y[order, 0], np.flatnonzero(y[order, 1])
    first = np.searchsorted(time, time[events])
    n_tied = np.bincount(first, minlength=len(time))[first]
    gone = (events - first) / n_tied
    # An event's risk set is a mix of two tails of the cases: with its ties, and without them.
    tails = ((first, 1 - gone), (first + n_tied, gone))
    ridge = np.diag(np.broadcast_to(penalty, x.shape[1]))
    terms = np.column_stack([np.ones(len(x)), x])

    def evaluate(beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        risk = (x @ beta - (x @ beta).max()).clip(-600)
        sums = np.zeros((len(x) + 1, terms.shape[1]))
        sums[:-1] = (np.exp(risk)[:, None] * terms)[::-1].cumsum(0)[::-1]
        at_risk = np.sum([share[:, None] * sums[start] for start, share in tails], axis=0)
        total, means = at_risk[:, 0], at_risk[:, 1:] / at_risk[:, :1]
        steps = [np.bincount(start, share / total, len(x) + 1) for start, share in tails]
        expected = np.exp(risk) * np.sum(steps, axis=0).cumsum()[:-1]
        return (
            (risk[events] - np.log(total)).sum() - beta @ ridge @ beta / 2,
            (x[events] - means).sum(0) - ridge @ beta,
            (x.T * expected) @ x - means.T @ means + ridge,
        )

    beta = np.zeros(x.shape[1])
    likelihood, gradient, information = evaluate(beta)
    for _ in range(50):
        step = np.linalg.solve(information, gradient)
        while (found := evaluate(beta + step))[0] < likelihood - 1e-9:
            step /= 2
        beta, (likelihood, gradient, information) = beta + step, found
        if abs(step).max() < 1e-7:
            break
    return Cox(beta, np.linalg.inv(information))


def _at_risk(risk: Float[np.ndarray, " case"], y: Times) -> Float[np.ndarray, " case"]:
    """Return the summed hazard of those who are still followed at each case's time."""
    order = np.argsort(y[:, 0])
    return np.exp(risk[order])[::-1].cumsum()[::-1][np.searchsorted(y[order, 0], y[:, 0])]


def partial_likelihood(risk: Float[np.ndarray, " case"], y: Times) -> float:
    """Return its logarithm, with Breslow's ties."""
    return float(y[:, 1] @ (risk - np.log(_at_risk(risk, y))))


def baseline_hazard(risk: Float[np.ndarray, " case"], y: Times, times: np.ndarray) -> np.ndarray:
    """Return Breslow's cumulative hazard at `times`, of a case whose risk is 0."""
    order = np.argsort(y[:, 0])
    steps = (y[:, 1] / _at_risk(risk, y))[order]
    return np.r_[0, steps.cumsum()][np.searchsorted(y[order, 0], times, "right")]


def kaplan_meier(y: Times, times: np.ndarray, *, of_censoring: bool = False) -> np.ndarray:
    """Return the share without the event after each of `times`, or the share not yet censored."""
    steps, place, n_leaving = np.unique(y[:, 0], return_inverse=True, return_counts=True)
    n_events, at_risk = np.bincount(place, y[:, 1]), n_leaving[::-1].cumsum()[::-1]
    if of_censoring:  # An event comes before a censoring of the same time.
        n_events, at_risk = n_leaving - n_events, np.maximum(at_risk - n_events, 1)
    return np.r_[1, np.cumprod(1 - n_events / at_risk)][np.searchsorted(steps, times, "right")]
