"""The metrics of grades, values and survival, against other libraries and in simulation."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from predicted_cases import SIMULATED, simulate
from scipy import stats
from sklearn import metrics as sk

from hemil.outcomes.survival.estimators import baseline_hazard, fit_cox, kaplan_meier


def tied(kind, seed, n=150):
    """Whole-number times and coarse scores, so that many tie."""
    task, (cases, _) = SIMULATED[kind], simulate(kind, np.random.default_rng(seed), n)
    y = np.ceil(cases.y) if kind != "ordinal" else cases.y
    return task, replace(cases, y=y, scores=cases.scores.round(1))


@pytest.mark.parametrize("seed", range(3))
def test_grades_equal_scikit_learn(seed):
    task, cases = tied("ordinal", seed)
    found, called = task.metrics(cases), task.encode(cases.calls["predicted"])
    kappa = sk.cohen_kappa_score(cases.y, called, weights="quadratic")
    assert found.values()["kappa"] == pytest.approx(kappa) == found.influence().value
    assert found.values()["mae"] == pytest.approx(sk.mean_absolute_error(cases.y, called))
    assert {*found.values(), "single_accuracy"} == set(task.metric_names)  # No set has one class.


@pytest.mark.parametrize("seed", range(3))
def test_values_equal_scipy_and_scikit_learn(seed):
    task, cases = tied("regression", seed)
    y, predicted, low, high = cases.y, cases.scores[:, 0], *cases.calls.values()
    assert task.metrics(cases).values() == pytest.approx(
        {
            "spearman": stats.spearmanr(y, predicted).statistic,
            "pearson": stats.pearsonr(y, predicted).statistic,
            "r2": sk.r2_score(y, predicted),
            "mae": sk.mean_absolute_error(y, predicted),
            "coverage": np.mean((low <= y) & (y <= high)),
            "interval_width": np.mean(high - low),
        }
    )


@pytest.mark.parametrize("seed", range(3))
def test_survival_equals_scikit_survival(seed):
    from sksurv import metrics
    from sksurv.util import Surv

    task, cases = tied("survival", seed, 400)
    (time, event), risk, horizons = cases.y.T, cases.scores[:, 0], task.horizons
    y = Surv.from_arrays(event > 0, time)
    survival = np.column_stack([cases.calls[name] for name in task.survival_columns])
    # scikit-survival cannot weigh an event at the last time, though it needs none after a horizon.
    y["event"][time == time.max()] = cases.y[time == time.max(), 1] = 0
    y["time"][time.argmax()] = cases.y[time.argmax(), 0] = time.max() + 1
    expected = {
        "c_index": metrics.concordance_index_censored(y["event"], y["time"], risk)[0],
        "c_index_ipcw": metrics.concordance_index_ipcw(y, y, risk, tau=horizons[-1])[0],
        "integrated_brier": metrics.integrated_brier_score(y, y, survival, horizons),
    }
    briers = metrics.brier_score(y, y, survival, horizons)[1]
    expected |= {f"brier_{name}": b for name, b in zip(task.horizon_names, briers, strict=True)}
    found = task.metrics(cases).values()
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_hazard_ratios_and_curves_equal_lifelines():
    from lifelines import CoxPHFitter, KaplanMeierFitter

    task, cases = tied("survival", 0)
    (time, event), risk = cases.y.T, cases.scores[:, 0]
    age = risk + np.random.default_rng(1).normal(size=len(risk))
    high = cases.calls["risk_group"] == "high"
    table = pd.DataFrame({"time": time, "event": event, "high": high * 1.0, "age": age})
    table["sd"] = risk / risk.std(ddof=1)
    found = task.metrics(replace(cases, covariates=age[:, None])).derived()
    for name, columns in (
        ("hazard_ratio", ["high"]),
        ("hazard_ratio_per_sd", ["sd"]),
        ("adjusted_hazard_ratio", ["high", "age"]),
    ):
        cox = CoxPHFitter().fit(table[[*columns, "time", "event"]], "time", "event")
        expected = np.exp([cox.params_.iloc[0], *cox.confidence_intervals_.iloc[0]])
        assert found[name] == pytest.approx(expected, rel=0.02 if "age" in columns else 1e-3)

    times, x = np.array([0.5, 1, 4, 6.5]), table[["high", "age"]].to_numpy()
    curve = KaplanMeierFitter().fit(time, event).predict(times)
    assert kaplan_meier(cases.y, times) == pytest.approx(curve.to_numpy())
    hazard = baseline_hazard((x - x.mean(0)) @ fit_cox(x, cases.y, 0).coefficients, cases.y, [1, 4])
    assert hazard == pytest.approx(cox.baseline_cumulative_hazard_.loc[[1, 4]].squeeze(), rel=1e-3)


@pytest.mark.parametrize("kind", SIMULATED)
def test_a_cases_pull_is_what_leaving_it_out_changes(kind):
    task, cases = tied(kind, 0, 200)
    whole = task.metrics(cases).influence()
    without = [task.metrics(cases.take(np.arange(200) != i)).influence().value for i in range(30)]
    changes = whole.value - np.array(without)
    assert whole.pulls[:30] == pytest.approx(changes, abs=0.06 * abs(changes).max())


@pytest.mark.parametrize("kind", SIMULATED)
def test_copies_of_a_patients_slide_add_no_certainty(kind):
    task, (cases, _) = SIMULATED[kind], simulate(kind, np.random.default_rng(0), 80)
    once, thrice = (
        task.metrics(cases.take(np.arange(80).repeat(k))).estimates(n_resamples=200, seed=0)
        for k in (1, 3)
    )
    for name in once:
        assert thrice[name] == pytest.approx(once[name], rel=0.03, nan_ok=True), name


@pytest.mark.parametrize("kind", SIMULATED)
@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_a_few_cases_give_figures_or_none_and_never_an_error(kind, n):
    rng, task = np.random.default_rng(0), SIMULATED[kind]
    for _ in range(10):
        metrics = task.metrics(simulate(kind, rng, n)[0])
        for value, low, high in metrics.estimates(n_resamples=100, seed=0).values():
            assert np.isfinite(value)
            assert np.isnan([low, high]).all() or low <= value <= high


@pytest.mark.slow
@pytest.mark.parametrize("kind", SIMULATED)
def test_intervals_cover_the_truth_and_equal_models_seldom_differ(kind):
    rng, task, n_trials = np.random.default_rng(0), SIMULATED[kind], 300
    truths = task.metrics(simulate(kind, rng, 6000)[0]).values()
    names = [name for name in task.metric_names[:4] if name != "auc"]
    covered = Counter()
    for trial in range(n_trials):
        a, b = map(task.metrics, simulate(kind, rng, 60))
        found = a.estimates(n_resamples=200, seed=trial)
        covered.update(
            m for m in names if m not in found or found[m][1] <= truths[m] <= found[m][2]
        )
        covered["equal"] += a.influence().minus(b.influence()).p >= 0.05
    assert 0.91 <= min(covered.values()) / n_trials <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "metric", "chance"),
    [
        ("regression", "spearman", 0),
        ("regression", "pearson", 0),
        ("survival", "hazard_ratio_per_sd", 1),
    ],
)
def test_out_of_fold_intervals_cover_chance_when_outcomes_are_noise(kind, metric, chance):
    rng, task, folds = np.random.default_rng(0), SIMULATED[kind], np.arange(200) % 4
    x = rng.normal(size=(200, 20))
    # A linear model scores each fold from the outcomes of the others.
    smoother = x @ x.T * (folds[:, None] != folds)
    covered, (cases, _) = Counter(), simulate(kind, rng, 200)
    ids = np.arange(200)
    for y in rng.normal(size=(600, 200)):
        outcomes = y if kind == "regression" else np.c_[np.exp(-y), np.ones(200)]
        own = replace(cases.take(ids), patient_ids=ids, y=outcomes, scores=(smoother @ y)[:, None])
        metrics = task.metrics(own)
        plain = metrics.derived()[metric]
        wide = metrics.widened(metric, plain, metrics.influence().widening(task.chance))
        for name, found in (("plain", plain), ("wide", wide)):
            covered[name] += found.low <= chance <= found.high
    assert covered["plain"] / 600 < 0.9
    assert 0.93 < covered["wide"] / 600 < 0.98
