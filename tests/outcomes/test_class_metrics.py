from collections import Counter

import numpy as np
import pytest
from predicted_cases import class_cases, classes_task
from scipy import special, stats
from sklearn import metrics as sk

from hemil.outcomes import bootstrap
from hemil.outcomes.bootstrap import Resamples
from hemil.outcomes.classes.calibration import ClassCalibration
from hemil.outcomes.classes.metrics import OVERALL, net_benefit
from hemil.outcomes.ranking import AveragePrecision


def values(cases, classes="ab", positive=1):
    return classes_task(classes, positive).metrics(cases).values()


def random_cases(seed, n_classes, n=90):
    """Whole-number logits, so that many scores tie."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n)
    logits = np.eye(n_classes)[labels] + rng.integers(3, size=(n, n_classes))
    return class_cases(labels, special.softmax(logits, axis=1), rng.integers(n // 2, size=n))


def intervals(cases, classes="ab", seed=0, n_resamples=2000):
    return classes_task(classes).metrics(cases).estimates(n_resamples=n_resamples, seed=seed)


def one_against_rest(cases, index):
    truth, called = cases.y == index, cases.scores.argmax(1) == index
    scores = cases.scores[:, index]
    return {
        "auc": sk.roc_auc_score(truth, scores),
        "f1": sk.f1_score(truth, called),
        "average_precision": sk.average_precision_score(truth, scores),
        "sensitivity": sk.recall_score(truth, called),
        "specificity": sk.recall_score(~truth, ~called),
        "brier": sk.brier_score_loss(truth, scores),
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("positive", [0, 1])
def test_two_classes_equal_scikit_learn(seed, positive):
    cases = random_cases(seed, 2)
    expected = one_against_rest(cases, positive) | {
        "accuracy": sk.accuracy_score(cases.y, cases.scores.argmax(1)),
        "balanced_accuracy": sk.balanced_accuracy_score(cases.y, cases.scores.argmax(1)),
        "ppv": sk.precision_score(cases.y, cases.scores.argmax(1), pos_label=positive),
        "npv": sk.precision_score(cases.y, cases.scores.argmax(1), pos_label=1 - positive),
    }
    assert values(cases, "ab", positive) == pytest.approx(expected, abs=1e-12)
    assert set(classes_task("ab").metric_names) > set(expected)


@pytest.mark.parametrize("classes", ["abc", "abcde"])
def test_more_classes_equal_scikit_learn(classes):
    cases = random_cases(0, len(classes))
    labels, predicted, p = cases.y, cases.scores.argmax(1), cases.scores
    expected = {
        f"{metric}_{name}": value
        for index, name in enumerate(classes)
        for metric, value in one_against_rest(cases, index).items()
    }
    expected |= {
        "auc": sk.roc_auc_score(labels, p, multi_class="ovr"),
        "accuracy": sk.accuracy_score(labels, predicted),
        "f1": sk.f1_score(labels, predicted, average="macro"),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, predicted),
        "average_precision": sk.average_precision_score(labels, p),
        "sensitivity": sk.recall_score(labels, predicted, average="macro"),
        "specificity": np.mean([expected[f"specificity_{name}"] for name in classes]),
        "brier": sk.brier_score_loss(labels, p),
    }
    assert values(cases, classes) == pytest.approx(expected, abs=1e-12)
    assert set(classes_task(classes).metric_names) > set(expected)


def test_a_resample_of_average_precision_equals_scikit_learn_with_weights():
    cases = random_cases(0, 2)
    truth, scores = cases.y == 1, cases.scores[:, 1]
    weights = np.random.default_rng(0).exponential(size=(3, 45))

    found = AveragePrecision(truth, scores, cases.patient_ids).bounds(
        Resamples(weights, np.zeros((1, 2, 3)))
    )

    by_slide = weights[:, cases.patient_ids]
    expected = [sk.average_precision_score(truth, scores, sample_weight=w) for w in by_slide]
    np.testing.assert_allclose(found, [expected, expected])


@pytest.mark.parametrize(("label", "defined"), [(0, "specificity"), (1, "sensitivity")])
def test_one_class_gives_no_metric_that_needs_two(label, defined):
    found = intervals(class_cases([label] * 3, [0.2, 0.6, 0.9]))
    assert set(found) == {"accuracy", "brier", "ppv", "npv", defined}


def test_sets_are_counted_for_each_class():
    cases = class_cases([0, 0, 0, 1, 1], [0.1, 0.4, 0.9, 0.6, 0.8])
    cases.calls["set"] = np.array(["a", "a|b", "b", "a|b", "b"])
    expected = {"coverage": 4 / 5, "coverage_a": 2 / 3, "coverage_b": 1}
    expected |= {"single_share": 3 / 5, "single_accuracy": 2 / 3}
    assert {name: values(cases)[name] for name in expected} == pytest.approx(expected)


def test_net_benefit_weighs_a_false_alarm_by_the_odds_of_the_threshold():
    truth, p = np.array([True, True, False, False]), np.array([0.9, 0.3, 0.6, 0.1])
    found = net_benefit(truth, p, np.array([0.2, 0.5, 0.8]))
    assert found == pytest.approx([2 / 4 - 1 / 16, 1 / 4 - 1 / 4, 1 / 4])


def test_macro_means_skip_an_absent_class():
    cases = random_cases(0, 3)
    cases = cases.take(cases.y < 2)
    found = values(cases, "abc")
    assert "auc_c" not in found
    assert found["auc"] == pytest.approx(
        np.mean([one_against_rest(cases, i)["auc"] for i in (0, 1)])
    )


@pytest.mark.parametrize(("right", "n"), [(5, 5), (0, 8), (17, 20), (60, 100)])
def test_accuracys_interval_has_its_closed_form(right, n):
    cases = class_cases(np.ones(n), np.arange(n) < right)
    _, low, high = intervals(cases, n_resamples=40_000)["accuracy"]
    assert low == pytest.approx(
        stats.beta.ppf(0.025, right, n - right + 0.5) if right else 0, abs=0.01
    )
    expected = stats.beta.ppf(0.975, right + 0.5, n - right) if right < n else 1
    assert high == pytest.approx(expected, abs=0.01)


def test_a_perfect_score_is_as_uncertain_as_its_classes_are_small():
    lows = []
    for n in (1, 3, 10, 100):
        labels = np.arange(2 * n) % 2
        found = intervals(class_cases(labels, labels))
        assert found.pop("brier").high > 0
        assert all(low < value == high == 1 for value, low, high in found.values())
        lows.append(found["auc"].low)
    assert lows == sorted(lows)
    assert lows[0] < 0.5
    assert lows[-1] > 0.95


def test_copies_of_a_patients_slide_add_no_certainty():
    cases = random_cases(0, 3)
    once, thrice = (intervals(cases.take(np.arange(90).repeat(k)), "abc") for k in (1, 3))
    np.testing.assert_allclose(list(thrice.values()), list(once.values()), atol=1e-5)


def test_a_large_cohorts_interval_is_the_classical_bootstraps():
    cases = random_cases(0, 2, n=600)
    truth, scores = cases.y, cases.scores[:, 1]

    def auc(truth, scores, axis):
        ranks, n_positive = stats.rankdata(scores, axis=axis), truth.sum(axis)
        wins = (ranks * truth).sum(axis) - n_positive * (n_positive + 1) / 2
        return wins / (n_positive * (600 - n_positive))

    classical = stats.bootstrap((truth, scores), auc, paired=True, n_resamples=2000, rng=0)
    found = intervals(class_cases(truth, scores))["auc"]
    assert found[1:] == pytest.approx(tuple(classical.confidence_interval), abs=0.005)


def test_the_size_of_blocks_changes_no_interval(monkeypatch):
    whole = intervals(random_cases(0, 2))
    monkeypatch.setattr(bootstrap, "BLOCK_CELLS", 5000)
    np.testing.assert_allclose(
        list(intervals(random_cases(0, 2)).values()), list(whole.values()), atol=1e-5
    )


@pytest.mark.parametrize(
    ("n_positive", "n_negative", "n_slides", "auc", "most"),
    [(40, 60, 1, 0.5, 0.98), (25, 25, 3, 0.8, 0.99), (10, 10, 1, 0.97, 1), (3, 50, 1, 0.9, 1)],
)
@pytest.mark.slow
def test_intervals_cover_the_truth(n_positive, n_negative, n_slides, auc, most):
    rng, n_trials = np.random.default_rng(0), 400
    gap = np.sqrt(2) * special.ndtri(auc)
    recall = special.ndtr(gap / 2)
    f1 = 2 * n_positive * recall / (n_positive * (1 + recall) + n_negative * (1 - recall))
    truths = {"auc": auc, "accuracy": recall, "sensitivity": recall, "f1": f1}
    patients = np.arange(n_positive + n_negative).repeat(n_slides)
    labels = patients < n_positive
    covered = Counter()
    for trial in range(n_trials):
        noise = 0.8 * rng.normal(size=patients[-1] + 1)[patients] + 0.6 * rng.normal(
            size=len(labels)
        )
        cases = class_cases(labels, special.expit(noise + gap * (labels - 0.5)), patients)
        found = intervals(cases, seed=trial, n_resamples=400)
        covered.update(m for m, truth in truths.items() if found[m].low <= truth <= found[m].high)
    assert min(covered[metric] for metric in truths) / n_trials >= 0.925
    assert covered["auc"] / n_trials <= most


@pytest.mark.slow
def test_intervals_of_macro_means_cover_the_truth():
    truths = values(random_cases(1000, 3, n=100_000), "abc")
    covered = Counter()
    for trial in range(200):
        found = intervals(random_cases(trial, 3, n=150), "abc", seed=trial, n_resamples=400)
        covered.update(m for m, truth in truths.items() if found[m].low <= truth <= found[m].high)
    assert min(covered[metric] for metric in OVERALL) / 200 >= 0.92


SLIDES = class_cases([1, 1, 0, 0, 1, 0], [0.9, 0.3, 0.6, 0.1, 0.7, 0.2], list("aabbcc"))


def by_patient(slides, threshold, positive=1, mixed=False):
    task = classes_task("ab", positive)
    return task.by_patient(slides, ClassCalibration(task, 1, [0, 0], threshold, [1, 1]), mixed)[0]


def test_a_patient_has_the_mean_of_their_slides_and_needs_one_label():
    patients = by_patient(SLIDES, threshold=0.3)
    assert patients.ids.tolist() == ["a", "b"]
    assert patients.scores[:, 1] == pytest.approx([0.6, 0.35])
    assert patients.calls["predicted"].tolist() == ["b", "b"]


@pytest.mark.parametrize(
    ("positive", "labels", "scores"),
    [(1, [1, 0, 1], [0.9, 0.6, 0.7]), (0, [1, 0, 0], [0.7, 0.9, 0.8])],
)
def test_a_patient_is_positive_if_any_slide_is(positive, labels, scores):
    patients = by_patient(SLIDES, 0.5, positive, mixed=True)
    assert patients.y.tolist() == labels
    assert patients.scores[:, positive] == pytest.approx(scores)
    assert patients.calls["predicted"].tolist() == ["ab"[positive]] * 3


def test_a_patient_with_one_slide_keeps_its_call():
    patients = by_patient(class_cases([0, 1], [0.4, 0.6]), threshold=0.9)
    assert patients.calls["predicted"].tolist() == ["a", "b"]
