"""The ridge branch of the default aggregator."""

import numpy as np
import pytest
import torch
from planted_bags import save, train
from scipy.linalg import sqrtm
from scipy.stats import spearmanr

from hemil import mil
from hemil.mil import moments
from hemil.outcomes import Classes, Regression
from hemil.store import Bag, read_json, write_bag

TASK = Regression(name="mingling")


@pytest.mark.parametrize("n_tiles", [1, 4, 50])
def test_the_factors_give_the_square_root_of_the_covariance(n_tiles):
    x = 5 * np.random.default_rng(0).normal(size=(n_tiles, 6))

    spread, turned = moments._factors(torch.tensor(x))

    expected = sqrtm(np.cov(x.T, ddof=0) + 1e-9 * np.eye(6)).real
    np.testing.assert_allclose(spread.T @ turned, expected, atol=2e-3)


def mingled(rng, correlation):
    """Only how two features go together tells the value: every mean and variance is the same."""
    x = rng.normal(size=(40, 6))
    x[:, 1] = correlation * x[:, 0] + (1 - correlation**2) ** 0.5 * x[:, 1]
    return Bag(x.astype(np.float32))


def test_it_learns_what_no_mean_shows_and_the_saved_model_repeats_it(tmp_path):
    rng, slides, entry = np.random.default_rng(0), [], {"kind": "gat", "epochs": 1}
    for number, value in enumerate(rng.uniform(-0.9, 0.9, 60)):
        write_bag(path := tmp_path / f"{number}.zarr", mingled(rng, value))
        slides.append(mil.TrainingSlide(f"s{number:02}", str(number), value, None, path))
    fold = train(tmp_path, entry, slides, TASK, n_folds=3)
    model, values = (
        mil.load_model(save(tmp_path / "m", entry, [fold], TASK)),
        np.linspace(-0.9, 0.9, 20),
    )

    bags = [mingled(rng, value) for value in values]
    predictions = [model.predict(bag) for bag in bags]

    assert spearmanr(values, [p.predicted for p in predictions]).statistic > 0.9
    assert "In 1 of 1 fold it was mixed with a ridge" in mil.describe_model(model.folder)
    together = bags[-1].features[:, :2].prod(1)
    assert spearmanr(together, predictions[-1].evidence[:, 1]).statistic > 0.5
    twice = Bag(np.tile(bags[3].features, (2, 1)))
    assert model.predict(twice).predicted == pytest.approx(predictions[3].predicted, abs=1e-3)


@pytest.mark.parametrize(("n_sites", "branch"), [(2, None), (3, "ridge")])
def test_it_is_left_out_where_each_hospital_sent_one_class(tmp_path, n_sites, branch):
    rng, slides, entry = np.random.default_rng(0), [], {"kind": "gat", "epochs": 1}
    task = Classes(name="subtype", classes=["a", "b"], positive="b")
    for n in range(36):
        write_bag(path := tmp_path / f"{n}.zarr", mingled(rng, 0))
        slides.append(mil.TrainingSlide(f"s{n:02}", str(n), "ab"[n % 2], f"H{n % n_sites}", path))

    fold = train(tmp_path, entry, slides, task, n_folds=3)

    assert read_json(fold / "fold.json")["branch"] == branch
