"""PyTorch Geometric's layers on the tile graph."""

import numpy as np
import pytest
import torch
from planted_bags import settings_of

from hemil.errors import HemilError
from hemil.mil import Tiles
from hemil.mil.graph import link_tiles
from hemil.store import Bag

CELLS = np.argwhere(np.random.default_rng(0).random((7, 8)) < 0.5)
BAG = Bag(np.random.default_rng(0).normal(size=(len(CELLS), 5)).astype("f4"), CELLS * 256, 256)
DISTANCES = np.abs(CELLS[:, None] - CELLS).max(-1)


def build(conv, **options):
    settings = settings_of(kind="gnn", conv=conv, options={"layers": 1, **options})
    return settings.build(5, 2).eval()


def test_a_bag_becomes_a_graph_of_touching_tiles():
    data = BAG.to_pyg()

    assert data.validate()
    assert sorted(data.edge_index.T.tolist()) == np.argwhere(DISTANCES == 1).tolist()
    assert np.array_equal(data.x, BAG.features)
    assert np.array_equal(data.pos, BAG.coords)
    assert Bag(BAG.features).to_pyg().edge_index.shape == (2, 0)


@pytest.mark.parametrize(
    ("conv", "options"),
    [
        ("SAGEConv", {}),
        ("GINConv", {}),
        ("GATv2Conv", {"heads": 3}),
        ("ChebConv", {"K": 2}),
        ("GatedGraphConv", {"num_layers": 1}),
        ("APPNP", {"K": 1, "alpha": 0.5}),
    ],
)
def test_a_layer_lets_a_tile_see_its_neighbours_and_no_others(conv, options):
    network, x = build(conv, **options), torch.tensor(BAG.features, requires_grad=True)

    network(Tiles(x, torch.from_numpy(link_tiles(BAG, "grid")))).tile_logits[9].sum().backward()

    assert x.grad.any(1).tolist() == (DISTANCES[9] <= 1).tolist()
    assert network(Tiles(x)).logits.isfinite().all()


@pytest.mark.parametrize(
    ("conv", "message"),
    [("SageConv", "Did you mean 'SAGEConv'"), ("ChebConv", "'K'"), ("GINEConv", "more than")],
)
def test_a_layer_that_cannot_run_is_refused_with_the_cause(conv, message):
    with pytest.raises(HemilError, match=message):
        build(conv)
