"""What is fitted on out-of-fold outputs keeps its promises on new cases."""

import json

import numpy as np
import pytest
from predicted_cases import TASKS, as_outputs, classes_task, draw_outcomes

from hemil.outcomes import Survival, load_calibration
from hemil.outcomes.classes.calibration import ClassCalibration
from hemil.outcomes.patients import conformal_floor
from hemil.outcomes.survival.estimators import kaplan_meier


def sample(kind, rng, n):
    signal = rng.normal(size=n)
    # Neither the scale nor the offset of a network's outputs is to be trusted.
    outputs = as_outputs(TASKS[kind], 5 * (signal + 0.7 * rng.normal(size=n)) + 3)
    return outputs, draw_outcomes(kind, rng, signal), np.arange(n)


def columns(calibration, outputs):
    return calibration.columns(calibration.scores(outputs))


@pytest.mark.parametrize("kind", TASKS)
def test_a_saved_calibration_knows_its_task_and_predicts_the_same(kind):
    outputs, y, patients = sample(kind, np.random.default_rng(0), 80)
    fitted = TASKS[kind].calibrate(outputs, y, patients)
    loaded = load_calibration(json.loads(json.dumps(fitted.to_json(), allow_nan=False)))
    assert (loaded, loaded.task) == (fitted, TASKS[kind])
    assert list(loaded.row(loaded.scores(outputs)[0])) == TASKS[kind].prediction_columns


@pytest.mark.parametrize("kind", TASKS)
def test_a_patient_counts_once(kind):
    outputs, y, patients = sample(kind, np.random.default_rng(0), 80)
    rows = np.r_[patients, np.arange(10).repeat(5)]
    once, often = (TASKS[kind].calibrate(outputs[r], y[r], r) for r in (patients, rows))
    assert often.scores(outputs) == pytest.approx(once.scores(outputs), abs=1e-3)


@pytest.mark.parametrize("kind", TASKS)
@pytest.mark.parametrize("sign", [-1, 0])
def test_a_useless_model_is_flattened_and_not_turned_over(kind, sign):
    outputs, y, patients = sample(kind, np.random.default_rng(0), 200)
    scores = TASKS[kind].calibrate(sign * outputs, y, patients).scores(sign * outputs)[:, -1]
    assert (np.diff(scores[np.argsort(sign * outputs[:, -1])]) >= 0).all()
    assert scores.std() < 0.02 * y.std() + 0.01


@pytest.mark.parametrize(("n", "expected"), [(8, None), (9, 1), (18, 1), (19, 2), (99, 10)])
def test_the_conformal_bound_is_the_order_statistic(n, expected):
    assert conformal_floor(np.arange(n, 0, -1), np.arange(n), 0.9) == expected


@pytest.mark.parametrize("kind", ["classes", "ordinal"])
@pytest.mark.slow
def test_sets_cover_each_class_and_hold_the_call(kind):
    rng, task, covered = np.random.default_rng(0), TASKS[kind], []
    outputs, y, _ = sample(kind, rng, 5000)
    for _ in range(30):
        found = columns(task.calibrate(*sample(kind, rng, 150)), outputs)
        assert (np.strings.find(found["set"], found["predicted"]) >= 0).all()
        assert all(own in "|".join(task.classes) for own in set(found["set"]))
        inside = np.strings.find(found["set"], task.decode(y)["label"]) >= 0
        covered.append(np.bincount(y, inside) / np.bincount(y))
    assert np.mean(covered, axis=0) == pytest.approx(0.925, abs=0.04)


@pytest.mark.slow
def test_the_threshold_reaches_the_sensitivity():
    rng, task = np.random.default_rng(0), TASKS["classes"].model_copy(update={"sensitivity": 0.95})
    outputs, y, _ = sample("classes", rng, 20_000)
    fits = [task.calibrate(*sample("classes", rng, 200)) for _ in range(100)]
    reached = [np.mean(fit.called(fit.scores(outputs[y == 1]))) for fit in fits]
    assert 0.945 <= np.mean(reached) <= 0.97
    assert fits[0].describe().startswith("sensitivity 0.95: b if p_b >= ")


@pytest.mark.parametrize("coverage", [0.8, 0.9])
def test_intervals_of_a_value_cover_it(coverage):
    rng, covered = np.random.default_rng(0), []
    outputs, y, _ = sample("regression", rng, 5000)
    for _ in range(100):
        fitted = TASKS["regression"].calibrate(*sample("regression", rng, 100), coverage=coverage)
        found = columns(fitted, outputs)
        covered.append(np.mean((found["low"] <= y) & (y <= found["high"])))
        assert found["low"].min() >= 0
    assert np.mean(covered) == pytest.approx(coverage, abs=0.015)


def test_each_risk_group_survives_as_predicted():
    rng, task = np.random.default_rng(0), TASKS["survival"]
    outputs, y, _ = sample("survival", rng, 5000)
    found = columns(task.calibrate(*sample("survival", rng, 3000)), outputs)
    for group in ("low", "high"):
        own = found["risk_group"] == group
        predicted = [found[name][own].mean() for name in task.survival_columns]
        assert predicted == pytest.approx(kaplan_meier(y[own], task.horizons), abs=0.03)
        assert own.mean() == pytest.approx(0.5, abs=0.03)


def test_survival_beyond_the_longest_follow_up_is_not_guessed():
    outputs, y, patients = sample("survival", np.random.default_rng(0), 50)
    found = columns(Survival(name="os", horizons=[5, 99]).calibrate(outputs, y, patients), outputs)
    assert np.isfinite(found["survival_5"]).all()
    assert np.isnan(found["survival_99"]).all()


def test_each_grade_is_called_as_often_as_it_occurs():
    outputs, y, patients = sample("ordinal", np.random.default_rng(0), 200)
    fitted = TASKS["ordinal"].calibrate(outputs, y, patients)
    assert np.bincount(fitted.called(fitted.scores(outputs))) == pytest.approx(
        np.bincount(y), abs=1
    )


@pytest.mark.parametrize(
    ("p", "threshold", "shares", "expected"),
    [
        ([0.3, 0.7], 0.3, [0.3, 0.7], "a"),
        ([0.3, 0.7], 0.31, [0.31, 0.69], "b"),
        ([0.3, 0.5, 0.2], None, [1 / 3] * 3, "b"),
        ([0.3, 0.5, 0.2], None, [0.45, 0.5, 0.05], "c"),
    ],
)
def test_the_call_follows_the_threshold_or_the_shares(p, threshold, shares, expected):
    task = classes_task("abc"[: len(p)], positive=0)
    calibration = ClassCalibration(task, 1, [0] * len(p), threshold, shares)
    assert calibration.row(np.array(p))["predicted"] == expected
