import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from hemil.errors import HemilError
from hemil.evaluate import paired_auc
from hemil.evaluate.comparisons import holm
from hemil.outcomes.ranking import auc_influence

RNG = np.random.default_rng(0)
TRUTH = np.arange(70) < 30
A, B = (np.round(TRUTH * gap + RNG.normal(size=70), 1) for gap in (2, 1))


def test_independent_slides_give_delongs_error():
    def wins(scores):
        return (1 + np.sign(scores[TRUTH][:, None] - scores[~TRUTH])) / 2

    gaps = wins(A) - wins(B)
    error = np.sqrt(gaps.mean(axis=1).var(ddof=1) / 30 + gaps.mean(axis=0).var(ddof=1) / 40)

    found = paired_auc(TRUTH, A, B)

    assert found[:2] == pytest.approx([roc_auc_score(TRUTH, A), roc_auc_score(TRUTH, B)])
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, 29, gaps.mean(), error))
    assert found.p == pytest.approx(2 * stats.t.sf(gaps.mean() / error, 29))


def test_copies_of_a_patients_slide_add_no_certainty():
    rows = np.arange(70).repeat(3)
    assert paired_auc(TRUTH[rows], A[rows], B[rows], rows) == pytest.approx(paired_auc(TRUTH, A, B))


def test_two_perfect_models_are_not_proven_equal():
    found = paired_auc(TRUTH, TRUTH, TRUTH)
    assert found.low < found.difference == 0 < found.high
    assert found.p == 1


def test_a_class_of_one_patient_gives_no_p_value():
    found = paired_auc([1, 1, 0, 0], [4, 3, 2, 1], [1, 2, 3, 4], patients=list("aabc"))
    assert found.difference == 1
    assert np.isnan(found[3:]).all()


@pytest.mark.parametrize(
    ("truth", "scores"), [([1, 1], [0, 1]), ([1, 2], [0, 1]), ([0, 1], [0]), ([0, 1], [0, np.nan])]
)
def test_bad_arguments_are_refused(truth, scores):
    with pytest.raises(HemilError):
        paired_auc(truth, scores, [0, 1])


@pytest.mark.parametrize(
    ("n_classes", "n_slides", "mixed"), [(2, 1, 0), (2, 3, 0), (2, 3, 1), (3, 2, 0)]
)
@pytest.mark.slow
def test_equal_models_differ_one_time_in_twenty(n_classes, n_slides, mixed):
    rng, patients = np.random.default_rng(0), np.arange(90).repeat(n_slides)
    labels = (np.arange(len(patients)) if mixed else patients) % n_classes
    truths = labels[:, None] == np.arange(n_classes)

    def noise():
        return rng.normal(size=(90, n_classes))[patients] + 0.5 * rng.normal(size=truths.shape)

    rejected = []
    for _ in range(1000):
        shared = 2 * truths + noise()
        scores = [special.softmax(shared + noise(), axis=1) for _ in range(2)]
        first = int(n_classes == 2)
        a, b = (auc_influence(truths[:, first:], s[:, first:], patients) for s in scores)
        rejected.append(a.minus(b).p < 0.05)
    assert 0.025 < np.mean(rejected) < 0.068


def test_the_interval_covers_a_real_difference_and_the_test_finds_it():
    rng, truth = np.random.default_rng(0), np.arange(129) < 49
    gaps = np.sqrt(2) * special.ndtri([[0.9], [0.8]])
    found = [
        paired_auc(
            truth, *(gaps * truth + 0.8 * rng.normal(size=129) + 0.6 * rng.normal(size=(2, 129)))
        )
        for _ in range(600)
    ]
    assert 0.925 < np.mean([each.low <= 0.1 <= each.high for each in found]) < 0.98
    assert np.mean([each.p < 0.05 for each in found]) > 0.8


def test_holm_by_hand():
    adjusted = holm([0.04, np.nan, 0.01, 0.03, 0.005])
    np.testing.assert_allclose(adjusted, [0.06, np.nan, 0.03, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


def test_out_of_fold_noise_does_not_beat_a_model_that_learnt_only_its_folds_shares():
    rng, folds, rejected = np.random.default_rng(0), np.arange(200) % 20, []
    for _ in range(200):
        truth = rng.random(200) < 0.5
        others = np.array([truth[folds != fold].mean() for fold in range(20)])[folds]
        noise, useless = (
            auc_influence(truth[:, None], scores[:, None], np.arange(200))
            for scores in (rng.random(200), others)
        )
        found = noise.minus_out_of_fold(useless, 0.5)
        assert (found.low <= 0 <= found.high) == (found.p >= 0.05)
        rejected.append([noise.minus(useless).p < 0.05, found.p < 0.05])
    as_if_tested, out_of_fold = np.mean(rejected, axis=0)
    assert out_of_fold < 0.05 < 0.5 < as_if_tested
