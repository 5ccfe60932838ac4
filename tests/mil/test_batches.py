"""Small bags that share a pass give what each gives alone."""

import numpy as np
import pytest
import torch
from planted_bags import labels_of, planted_bag, settings_of

from hemil.config.aggregators import KINDS
from hemil.mil import Tiles
from hemil.mil.bags import join
from hemil.mil.graph import link_tiles
from hemil.mil.trainer import draw
from hemil.outcomes import Survival
from hemil.outcomes.loss import loss_of


def bags():
    rng = np.random.default_rng(0)
    for n_tiles, graph in [(9, "grid"), (4, "self"), (5, "grid"), (14, "grid")]:
        bag = planted_bag(rng, 1, n_tiles)
        links = link_tiles(bag, graph)
        yield Tiles(
            torch.tensor(bag.features / 10), links if links is None else torch.tensor(links)
        )


@pytest.mark.parametrize("labels", [[0, 1, 1, 0], [[0.2, 1], [0.5, 0], [1.5, 1], [0.1, 0]]])
@pytest.mark.parametrize("kind", ["gat", "abmil", "mean", "linear"])
def test_a_batch_has_the_logits_loss_and_gradients_of_its_bags(kind, labels):
    network, labels = settings_of(kind=kind).build(8, 2).eval(), torch.tensor(labels)
    if labels.is_floating_point():
        network.task_loss = loss_of(Survival(name="os", horizons=[1]))
    alone = torch.stack(list(map(network.loss, bags(), labels))).mean()

    batch = join(list(bags()))

    assert network.takes_batches
    torch.testing.assert_close(
        network.logits(batch), torch.stack(list(map(network.logits, bags())))
    )
    losses, weights = (network.loss(batch, labels), alone), list(network.parameters())
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in losses))


def test_no_other_network_is_given_a_batch():
    entries = [
        {"kind": kind} for kind in KINDS if kind not in ("gat", "abmil", "mean", "linear", "gnn")
    ]
    entries += [{"kind": "gat", "pooling": "sum"}, {"kind": "gat", "reduction": "max"}]
    subclass = type("Mine", (settings_of(kind="abmil").network(),), {})

    assert not any(settings_of(**entry).build(8, 2).takes_batches for entry in entries)
    assert not subclass(8, 2).takes_batches


@pytest.mark.parametrize("balance", [False, True])
def test_a_patient_with_many_slides_is_drawn_as_often_as_one_with_one(balance):
    patients = np.r_[np.arange(10), [0] * 19]

    order = draw(labels_of(patients % 2, patients)[0], 1000, balance, np.random.default_rng(0))

    np.testing.assert_allclose(np.bincount(patients[order]), 100, atol=5)
