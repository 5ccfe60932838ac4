"""Every aggregator learns a planted signal, from stored bags to a loaded model."""

import numpy as np
import pytest
from planted_bags import LESION, planted_bag, planted_slides, save, train
from sklearn.metrics import roc_auc_score

from hemil import mil
from hemil.config.aggregators import KINDS

pytestmark = pytest.mark.slow
TWO, THREE = ["normal", "metastasis"], ["none", "b", "c"]
# High enough to learn in a hundred steps.
RATES = {"mean": 0.1, "max": 0.1, "mil-rnn": 0.005, "transmil": 0.005}


CACHE = mil.BagCache()


@pytest.fixture(scope="module", params=[TWO, THREE], ids=["two", "three"])
def cohort(request, tmp_path_factory):
    return request.param, planted_slides(tmp_path_factory.mktemp("bags"), request.param, 36)


@pytest.mark.parametrize("kind", KINDS)
def test_each_aggregator_learns_a_planted_signal_and_finds_its_tiles(kind, cohort, tmp_path):
    names, slides = cohort
    classes = sorted(names)
    entry = {"kind": kind, "epochs": 2, "min_draws": 96, "bags_per_step": 2}
    entry["learning_rate"] = RATES.get(kind, 0.03)
    entry["options"] = {} if kind in ("linear", "mean", "max") else {"width": 32}
    fold = train(tmp_path, entry, slides, classes, n_folds=3, bags=CACHE)
    model = mil.load_model(save(tmp_path / "model", entry, [fold], classes))

    rng, labels = np.random.default_rng(1), np.arange(30) % len(names)
    predictions = [model.predict(planted_bag(rng, label)) for label in labels]

    for label, name in list(enumerate(names))[1:]:
        column = classes.index(name)
        scores = [prediction.probabilities[column] for prediction in predictions]
        assert roc_auc_score(labels == label, scores) > 0.9
        evidence = np.stack([prediction.evidence[:, column] for prediction in predictions])
        planted = np.zeros(evidence.shape, bool)
        planted[labels == label, LESION] = True
        assert roc_auc_score(planted.ravel(), evidence.ravel()) > 0.9
        assert evidence[labels != label].mean() < 0.1
    assert all(p.attention.sum() == pytest.approx(1) for p in predictions)
