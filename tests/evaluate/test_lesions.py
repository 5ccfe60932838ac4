import numpy as np
import pytest
import shapely
from sklearn.metrics import roc_auc_score

from hemil.evaluate.lesions import OutlinedTiles, SlideEvidence, lesion_froc, tile_auc

BOOTSTRAP = {"n_resamples": 300, "seed": 0}
ROW = np.stack([np.arange(10) * 100, np.zeros(10, int)], axis=1)


def find(boxes, evidence, mpp=1.0):
    outlines = shapely.union_all([shapely.box(left, 0, right, 100) for left, right in boxes])
    return OutlinedTiles(outlines, ROW, 100, mpp).sort_evidence(np.array(evidence), "p")


def test_tiles_and_peaks_by_hand():
    # A lesion over tiles 1 and 2 and a fifth of tile 3, one on a slope, and one off the tissue.
    evidence = [0.1, 0.9, 0.8, 0.3, 0.2, 0.6, 0.5, 0.4, 0.0, 0.05]

    found = find([(100, 320), (600, 700), (2000, 2100)], evidence)

    assert found.lesion_tiles.tolist() == [0.9, 0.8, 0.5]
    assert found.clear_tiles.tolist() == [0.1, 0.2, 0.6, 0.4, 0.0, 0.05]
    assert sorted(found.lesions) == [-np.inf, -np.inf, 0.9]
    assert found.false_alarms.tolist() == [0.6, 0.05]


@pytest.mark.parametrize(("mpp", "n_lesions"), [(1.0, 2), (0.5, 1)])
def test_outlines_within_75_microns_are_one_lesion(mpp, n_lesions):
    assert len(find([(0, 100), (200, 300)], np.zeros(10), mpp).lesions) == n_lesions


def test_a_flat_slide_with_no_outlines_raises_one_false_alarm():
    found = find([], np.full(10, 0.5))
    assert (len(found.lesions), len(found.clear_tiles), len(found.false_alarms)) == (0, 10, 1)
    assert tile_auc([found], **BOOTSTRAP) is None
    assert lesion_froc([found], **BOOTSTRAP) is None


def random_evidence(rng, n_slides=30):
    slides = []
    for number in range(n_slides):
        n_lesions, shift = rng.integers(1, 4) * (number % 2), 0.5 * rng.normal()
        scores = [(1.5, 5 * n_lesions), (0, 30), (1.5, n_lesions), (0, 12)]
        arrays = [np.round(rng.normal(mean + shift, size=size), 1) for mean, size in scores]
        arrays[2][rng.random(n_lesions) < 0.1] = -np.inf
        slides.append(SlideEvidence(f"p{number}", *arrays))
    return slides


def test_tile_auc_equals_scikit_learn():
    slides = random_evidence(np.random.default_rng(0))
    inside = np.concatenate([slide.lesion_tiles for slide in slides])
    clear = np.concatenate([slide.clear_tiles for slide in slides])
    expected = roc_auc_score([1] * len(inside) + [0] * len(clear), [*inside, *clear])
    assert tile_auc(slides, **BOOTSTRAP).value == pytest.approx(expected)


def swept_froc(slides):
    lesions = np.concatenate([slide.lesions for slide in slides])
    alarms = np.concatenate([slide.false_alarms for slide in slides])
    curve = [
        ((alarms >= t).sum() / len(slides), (lesions >= t).mean()) for t in np.unique(lesions)[1:]
    ]
    rates = (0.25, 0.5, 1, 2, 4, 8)
    return np.mean([max([0] + [found for cost, found in curve if cost <= rate]) for rate in rates])


@pytest.mark.parametrize("seed", range(3))
def test_froc_equals_a_sweep_of_the_threshold(seed):
    slides = random_evidence(np.random.default_rng(seed), 40)
    assert lesion_froc(slides, **BOOTSTRAP).value == pytest.approx(swept_froc(slides))


@pytest.mark.slow
def test_intervals_over_patients_cover_the_truth():
    rng = np.random.default_rng(0)
    population = random_evidence(rng, 4000)
    truths = {
        tile_auc: tile_auc(population, **BOOTSTRAP).value,
        lesion_froc: swept_froc(population),
    }
    for score, truth in truths.items():
        samples = (rng.choice(4000, 40, replace=False) for _ in range(200))
        found = [score([population[i] for i in rows], **BOOTSTRAP) for rows in samples]
        assert np.mean([low <= truth <= high for _, low, high in found]) >= 0.92
