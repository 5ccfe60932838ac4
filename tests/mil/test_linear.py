"""The linear baseline."""

import numpy as np
import pytest
import torch
from planted_bags import examples_of
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from hemil.mil.aggregator import Tiles
from hemil.mil.kinds import linear


def fitted_logits(bags, labels, patients):
    network = linear.network()(bags.shape[2], labels.max() + 1)
    network.fit(examples_of(list(map(Tiles, bags)), labels, patients), seed=0)
    return torch.stack([network(Tiles(bag)).logits.detach() for bag in bags])


def test_it_is_logistic_regression_on_the_standardised_mean(monkeypatch):
    monkeypatch.setattr(linear, "PENALTIES", np.array([2.0]))
    torch.manual_seed(0)
    bags, labels = 3 * torch.randn(40, 6, 4) + 5, np.arange(40) % 3
    means = StandardScaler().fit_transform(bags.mean(1))

    found = fitted_logits(bags, labels, list(map(str, range(40)))).softmax(1)

    oracle = LogisticRegression(C=0.5, class_weight="balanced").fit(means, labels)
    np.testing.assert_allclose(found, oracle.predict_proba(means), atol=1e-3)


@pytest.mark.slow
def test_the_penalty_is_chosen_by_patient_so_noise_is_not_memorised():
    torch.manual_seed(0)
    bags, labels = torch.randn(40, 1, 60).repeat(3, 1, 1), np.arange(120) % 2

    found = fitted_logits(bags, labels, list(map(str, range(40))) * 3).softmax(1)

    assert found.max(1).values.mean() < 0.7
