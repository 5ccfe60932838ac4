"""Choosing epochs, calibrating and calling never flatter the out-of-fold figures."""

from pathlib import Path

import numpy as np
import pytest
from planted_bags import labels_of, selection_of, settings_of
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score

from hemil.mil import TrainingSlide
from hemil.mil.folds import halve
from hemil.mil.trainer import draw
from hemil.outcomes.classes.calibration import fit_calibration

LABELS, HALVES = np.arange(24) % 2, np.arange(24) // 12


def selection(logits, labels=LABELS, **keys):
    return selection_of(
        settings_of(kind="mean", **{"warmup_epochs": 0, **keys}), labels, HALVES, logits
    )


def epochs_of(*margins):
    """Logits that are right by each margin in turn."""
    return np.array([margin * np.eye(2)[LABELS] for margin in margins])


def test_noise_scores_one_half_when_held_out_though_the_chosen_epoch_scores_more():
    labels, loss = labels_of(LABELS)
    runs = [
        selection(x, patience=None) for x in np.random.default_rng(0).normal(size=(100, 12, 24, 2))
    ]

    naive = np.mean([loss.ranking(run.logits[run.chosen], labels) for run in runs])
    honest = np.mean([loss.ranking(run.held_out(), labels) for run in runs])

    assert naive > 0.63
    assert honest == pytest.approx(0.5, abs=0.035)


def test_a_halfs_labels_have_no_say_in_its_own_outputs():
    logits = np.random.default_rng(0).normal(size=(30, 24, 2))
    flipped = np.where(HALVES == 0, 1 - LABELS, LABELS)

    def first_half(labels):
        runs = (selection(logits[:n], labels, epochs=30, patience=2) for n in range(1, 31))
        return next(run for run in runs if run.is_done).held_out()[HALVES == 0]

    np.testing.assert_array_equal(first_half(LABELS), first_half(flipped))


def test_training_stops_when_patience_runs_out_but_not_before_min_epochs():
    logits = epochs_of(1, 3, 2, 2)

    assert selection(logits, patience=2).chosen == 1
    assert not selection(logits[:3], patience=2).is_done
    assert selection(logits, patience=2).is_done
    assert not selection(logits, patience=2, min_epochs=5).is_done
    assert selection(logits, patience=None, epochs=4).is_done


def test_a_warmup_epoch_is_chosen_only_if_it_is_the_last():
    assert selection(epochs_of(9, 1), warmup_epochs=2).chosen == 1
    assert selection(epochs_of(9, 1, 3, 2), warmup_epochs=2).chosen == 2


def test_slides_of_one_class_choose_nothing():
    assert selection(np.array([[[9, 0]] * 24, [[0, 0]] * 24]), np.zeros(24, int)).chosen == 1


def test_curve_figures_equal_scikit_learns():
    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(20, 3))[rng.integers(20, size=90)], rng.integers(3, size=90)
    p, weights = softmax(logits, axis=1), 1 / np.bincount(labels)[labels]

    known, loss = labels_of(labels)

    assert loss.ranking(logits, known) == pytest.approx(roc_auc_score(labels, p, multi_class="ovr"))
    assert loss.validation(logits, known) == pytest.approx(
        log_loss(labels, p, sample_weight=weights)
    )


@pytest.mark.parametrize("train_site", ["elsewhere", "site0"])
def test_halves_keep_patients_together_and_held_out_sites_too(train_site):
    val = [
        TrainingSlide(f"s{i}", f"p{i // 2}", "ab"[i // 8 % 2], f"site{i // 8}", Path())
        for i in range(32)
    ]

    halves = halve(
        val, np.arange(32) // 8 % 2, [TrainingSlide("t", "t", "a", train_site, Path())], seed=0
    )

    assert (halves[::2] == halves[1::2]).all()
    assert (np.ptp(halves.reshape(4, 8), axis=1) == 0).all() == (train_site == "elsewhere")
    assert sorted(slide.outcome for slide, half in zip(val, halves, strict=True) if half) == [
        *"a" * 8,
        *"b" * 8,
    ]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_calibration_recovers_the_true_probabilities(n_classes):
    rng = np.random.default_rng(0)
    true = rng.normal(size=(5000, n_classes)) - np.arange(n_classes)
    labels = (true + rng.gumbel(size=true.shape)).argmax(1)
    distorted = 7 * true + 5 * np.arange(n_classes)

    calibrated = fit_calibration(distorted, labels).probabilities(distorted)

    assert abs(calibrated - softmax(true, axis=1)).mean() < 0.015


@pytest.mark.parametrize("signal", [-100, -1, 0, 1e-4, 100])
def test_calibration_never_changes_the_ranking(signal):
    scores = signal * LABELS + np.random.default_rng(0).normal(size=24)
    logits = np.stack([0 * scores, scores], axis=1)

    p = fit_calibration(logits, LABELS).probabilities(logits)[:, 1]

    np.testing.assert_array_equal(p.argsort(), scores.argsort())
    assert 0.001 < p.min() < p.max() < 0.999


def test_an_epoch_draws_each_slide_once_or_each_class_equally():
    labels, rng = np.array([0] * 90 + [1] * 10), np.random.default_rng(0)

    assert sorted(draw(labels_of(labels)[0], 100, False, rng)) == list(range(100))
    order = draw(labels_of(labels)[0], 100, True, rng)
    counts = np.bincount(order, minlength=100)
    assert labels[order].reshape(-1, 2).sum(1).tolist() == [1] * 50
    assert counts[:90].max() == 1
    assert counts[90:].tolist() == [5] * 10
