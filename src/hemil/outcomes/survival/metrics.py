"""The metrics of a predicted risk, as scikit-survival and lifelines define them.

Censoring is estimated from the cases that are scored, so an external cohort needs no other.
"""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
from jaxtyping import Float

from hemil.outcomes.bootstrap import Bounds, Estimate, Resamples
from hemil.outcomes.metrics import Influence, Metrics, margin
from hemil.outcomes.predictions import Predictions
from hemil.outcomes.survival.estimators import Times, fit_cox, kaplan_meier

if TYPE_CHECKING:
    from hemil.outcomes.survival import Survival

TIED_RISKS = 1e-8
EVENTS_A_BLOCK = 256
# A hazard ratio of fewer events has no interval worth the name.
MIN_EVENTS = 5
# Holds back the coefficients of categories with hardly an event.
COVARIATE_PENALTY = 1.0


def count_pairs(y: Times, risk: np.ndarray, weights: np.ndarray) -> Float[np.ndarray, "2 case"]:
    """Return the pairs in the right order, and all comparable ones, that each case is part of.

    An event is compared with each case that outlasts it, or is censored at its time. Tied risks
    count half, and a pair has the weight of its event.
    """
    time, event = y[:, 0], y[:, 1] > 0
    totals, events = np.zeros((2, len(y))), np.flatnonzero(event)
    for start in range(0, len(events), EVENTS_A_BLOCK):
        own = events[start : start + EVENTS_A_BLOCK]
        later = (time > time[own, None]) | ((time == time[own, None]) & ~event)
        gaps = risk[own, None] - risk
        right = np.where(abs(gaps) <= TIED_RISKS, 0.5, gaps > 0) * later
        for total, pairs in zip(totals, (right, later), strict=True):
            total += weights[own] @ pairs
            total[own] += weights[own] * pairs.sum(1)
    return totals


def c_index(y: Times, risk: np.ndarray) -> float | None:
    """Return Harrell's concordance, if any two cases are comparable."""
    right, comparable = count_pairs(y, risk, np.ones(len(y))).sum(1)
    return float(right / comparable) if comparable else None


class RiskMetrics(Metrics):
    associations: ClassVar = {"auc": 0, "c_index": 0}

    def __init__(self, task: "Survival", cases: Predictions) -> None:
        super().__init__(cases)
        y = cases.y
        time, event = y[:, 0], y[:, 1] > 0
        followed = kaplan_meier(y, time, of_censoring=True)
        weights = np.divide(event, followed, out=np.zeros(len(y)), where=followed > 0)
        self._n_events = len(np.unique(self.patients[event]))
        self._sides = self.share(event, event), self.share(np.ones(len(y)))
        uno = weights**2 * (time < task.horizons[-1])
        self._pairs = {
            name: pairs
            for name, own in (("c_index", np.ones(len(y))), ("c_index_ipcw", uno))
            if (pairs := count_pairs(y, cases.scores[:, 0], own))[1].any()
        }
        errors = {}
        for horizon, name in zip(task.horizons, task.horizon_names, strict=True):
            survival, alive = cases.calls[f"survival_{name}"], time > horizon
            if alive.any() and np.isfinite(survival).all():
                still = kaplan_meier(y, np.array(horizon), of_censoring=True)
                own = np.where(alive, (1 - survival) ** 2 / still, survival**2 * weights)
                errors[f"brier_{name}"] = own
        if len(errors) == len(task.horizons):
            each, span = list(errors.values()), np.ptp(task.horizons)
            whole = np.trapezoid(each, task.horizons, axis=0) / span if span else each[0]
            errors["integrated_brier"] = whole
        self._briers = {name: self.share(own) for name, own in errors.items()}

    def influence(self) -> Influence | None:
        if "c_index" not in self._pairs:
            return None
        right, comparable = self._pairs["c_index"]
        value, n_events = float(right.sum() / comparable.sum()), self._n_events
        pulls = self.pulls(2 * (right - value * comparable) / comparable.mean(), n_events)
        return Influence(value, pulls, n_events - 1, 0.5 / np.sqrt(n_events * self.n_patients / 2))

    def resampled(self, resamples: Resamples) -> dict[str, Bounds]:
        found = {name: share.bounds(resamples) for name, share in self._briers.items()}
        if not self._pairs:
            return found
        real = 1.0
        for side, phantom in zip(self._sides, resamples.phantoms[0], strict=True):
            count = side.sums(resamples)[1]
            real = real * count / (count + phantom * side.patient_size)
        for name, pairs in self._pairs.items():
            # To first order, as for the AUC. A pair has two cases, hence the 2.
            right, comparable = (self.share(own).sums(resamples)[0] for own in pairs)
            value = np.clip(2 * right / comparable - pairs[0].sum() / pairs[1].sum(), 0, 1)
            found[name] = np.stack([value * real, 1 - (1 - value) * real])
        return found

    def derived(self) -> dict[str, Estimate]:
        cases, found = self.cases, {}
        risk, high = cases.scores[:, 0], cases.calls["risk_group"] == "high"
        if self._n_events < MIN_EVENTS:
            return {}
        if np.ptp(risk):
            found["hazard_ratio_per_sd"] = self._hazard_ratio(risk / risk.std(ddof=1))
        found["hazard_ratio"] = self._hazard_ratio(high)
        if cases.covariates is not None:
            found["adjusted_hazard_ratio"] = self._hazard_ratio(high, cases.covariates)
        return {name: ratio for name, ratio in found.items() if ratio}

    def _hazard_ratio(self, x: np.ndarray, *others: np.ndarray) -> Estimate | None:
        """Wald's interval; `None` where the ratio has no bound, as if a group has no event."""
        design, y = np.column_stack([x, *others]).astype(float), self.cases.y
        cox = fit_cox(design, y, np.r_[1e-9, np.full(design.shape[1] - 1, COVARIATE_PENALTY)])
        # A patient's slides repeat one outcome, and add no certainty.
        n_slides = np.bincount(self.patients, y[:, 1])
        variance = cox.covariance[0, 0] * (n_slides @ n_slides) / n_slides.sum()
        if not 0 < variance < 100:
            return None
        half = margin(np.sqrt(variance), np.inf)
        return Estimate(*np.exp(cox.coefficients[0] + np.array([0, -half, half])).tolist())

    def widened(self, metric: str, found: Estimate, factor: float) -> Estimate:
        if factor == 1 or "hazard_ratio" not in metric:
            return super().widened(metric, found, factor)
        value = found.value
        return Estimate(value, *(value * (bound / value) ** factor for bound in found[1:]))
