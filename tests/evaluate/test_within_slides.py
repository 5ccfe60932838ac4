import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from hemil.evaluate.lesions import SlideEvidence, tile_auc, within_slide_auc

NONE = np.empty(0)


def test_telling_slides_apart_is_no_localisation():
    rng = np.random.default_rng(0)
    positive = [
        SlideEvidence(f"p{n}", rng.random(20), rng.random(80), NONE, NONE) for n in range(20)
    ]
    negative = [SlideEvidence(f"n{n}", NONE, rng.random(100) / 100, NONE, NONE) for n in range(80)]

    found = within_slide_auc(positive + negative, n_resamples=200, seed=0)

    truth = np.arange(100) < 20
    aucs = [roc_auc_score(truth, np.r_[s.lesion_tiles, s.clear_tiles]) for s in positive]
    assert found.value == pytest.approx(np.mean(aucs))
    assert found.low < 0.5 < found.high
    assert tile_auc(positive + negative, n_resamples=200, seed=0).value > 0.85
