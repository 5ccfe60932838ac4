"""The graph aggregator against PyTorch Geometric, and against Eq. 9 to 12 as printed."""

import numpy as np
import pytest
import torch
from planted_bags import settings_of
from torch.nn import functional as F

from hemil.mil import Tiles
from hemil.mil.graph import link_tiles
from hemil.mil.layers import graph as layers
from hemil.mil.layers.graph import GraphAttention
from hemil.mil.scaling import fit_scaler
from hemil.store import Bag

CELLS = np.argwhere(np.random.default_rng(0).random((7, 8)) < 0.5)
# Eq. 9
ADJACENT = torch.tensor(((CELLS[:, None] - CELLS) ** 2).sum(-1) <= 2)


def make_tiles(graph="grid"):
    torch.manual_seed(0)
    features = torch.randn(len(CELLS), 5, dtype=torch.float64, requires_grad=True)
    links = link_tiles(Bag(np.zeros((len(CELLS), 5)), CELLS * 256, 256), graph)
    return Tiles(features, None if links is None else torch.from_numpy(links))


def gradients(output, inputs):
    return torch.autograd.grad(output.sin().sum(), inputs, materialize_grads=True)


@pytest.mark.parametrize("graph", ["grid", "self"])
def test_the_layer_equals_gatconv_in_outputs_and_gradients(graph):
    from torch_geometric.nn import GATConv

    tiles, ours, theirs = make_tiles(graph), GraphAttention(5, 4).double(), GATConv(5, 4).double()
    ours.bias.data.normal_()
    weights = {
        "lin.weight": ours.w.weight,
        "att_dst": ours.a.weight[0].view(1, 1, 4),
        "att_src": ours.a.weight[1].view(1, 1, 4),
        "bias": ours.bias,
    }
    edges = (ADJACENT if graph == "grid" else torch.eye(len(CELLS))).nonzero().T

    found, expected = (
        ours(*tiles[:2]),
        torch.func.functional_call(theirs, weights, (tiles[0], edges)),
    )

    inputs = [tiles.features, *ours.parameters()]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients(found, inputs), gradients(expected, inputs))


@pytest.mark.parametrize("pooling", ["sum", "normalised"])
@pytest.mark.parametrize("reduction", ["mean", "max"])
def test_the_papers_recipe_equals_the_dense_equations(reduction, pooling, monkeypatch):
    monkeypatch.setattr(layers, "BLOCK_ELEMENTS", 100)
    tiles = make_tiles()
    settings = settings_of(
        kind="gat", recipe="paper", reduction=reduction, pooling=pooling, options={"width": 8}
    )
    network, e, n = settings.build(5, 3).double(), tiles.features, len(CELLS)
    for layer in (network.layers.first, network.layers.second):
        h = layer.w(e)
        joined = torch.cat([h[:, None].expand(n, n, 8), h[None].expand(n, n, 8)], dim=2)
        raised = F.leaky_relu(joined @ layer.a.weight.flatten(), 0.2).exp() * ADJACENT
        e = F.elu(raised / raised.sum(1, keepdim=True) @ h + layer.bias)  # Eq. 10 and 11
    products = network.gate.q(e) @ network.gate.k(e).T
    gates = ((products.mean(1) if reduction == "mean" else products.amax(1)) / 8**0.5).sigmoid()
    pooled = gates @ network.v(e)  # Eq. 12
    expected = network.head(pooled if pooling == "sum" else pooled / gates.sum())

    found = network(tiles).logits

    inputs = [tiles.features, *network.parameters()]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(gradients(found, inputs), gradients(expected, inputs))


def test_the_default_depends_on_neither_tile_order_nor_the_amount_of_tissue():
    features, links, *_ = make_tiles()
    network = settings_of(kind="gat").build(5, 2).double().eval()
    twice = np.concatenate([CELLS, CELLS + 100])[::-1]
    doubled = torch.from_numpy(link_tiles(Bag(np.zeros((len(twice), 5)), twice, 1), "grid"))

    found = network(Tiles(features.repeat(2, 1).flip(0), doubled)).logits

    torch.testing.assert_close(found, network(Tiles(features, links)).logits)


@pytest.mark.parametrize(("recipe", "tile_share"), [("default", 0.75), ("paper", 0)])
def test_only_the_default_also_trains_each_tile_on_its_slides_label(recipe, tile_share):
    tiles = make_tiles()
    network = settings_of(kind="gat", recipe=recipe).build(5, 3).double().eval()
    of_slide, of_tiles = -network(tiles).logits.log_softmax(0)[2], 0
    if tile_share:
        of_tiles = -network.tile_head(network.layers(tiles)).log_softmax(1)[:, 2].mean()

    loss = network.loss(tiles, torch.tensor(2))

    assert loss.item() == pytest.approx(
        ((1 - tile_share) * of_slide + tile_share * of_tiles).item()
    )


def test_weights_of_format_1_which_lack_the_tile_head_give_the_same_scores():
    tiles, settings = make_tiles(), settings_of(kind="gat")
    saved, loaded = (settings.build(5, 2).double().eval() for _ in range(2))

    loaded.load_state_dict({k: v for k, v in saved.state_dict().items() if "tile_head" not in k})

    torch.testing.assert_close(loaded(tiles), saved(tiles), atol=0, rtol=0)


def test_the_filter_damps_what_shifts_whole_slides_and_keeps_tissue_and_class():
    torch.manual_seed(0)
    labels = torch.arange(60) % 2
    slides = torch.randn(60, 30, 3) * torch.tensor([1, 0.1, 0.1])
    slides[..., 1] += torch.randn(60, 1)
    slides[..., 2] += 2 * labels[:, None] - 1

    scaler = fit_scaler("filtered", list(slides), labels.tolist())

    tissue, laboratory, label = scaler.scale.norm(dim=1)
    assert laboratory < 0.05 * tissue < label
    assert scaler(slides.flatten(0, 1)).square().mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("method", ["standardised", "filtered"])
@pytest.mark.parametrize("n_tiles", [1, 5])
def test_constant_features_and_one_tile_bags_scale_to_finite_distinct_values(method, n_tiles):
    torch.manual_seed(0)
    slides = (torch.randn(10, 1, 3) * torch.tensor([1, 1, 0])).repeat(1, n_tiles, 1)

    scaler = fit_scaler(method, list(slides), list("ab" * 5))

    assert scaler(slides[:, 0]).std(0).max() > 0.5
    assert scaler(slides[:, 0] + 1).abs().max() < 50
