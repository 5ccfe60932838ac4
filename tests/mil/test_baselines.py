"""The baselines against their published sizes, and against literal forms of their equations."""

import math

import pytest
import torch
from planted_bags import settings_of
from torch.nn import functional as F

from hemil.config.aggregators import KINDS
from hemil.mil import Tiles
from hemil.mil.layers.common import dropout, extremes

PUBLISHED_SIZES = {
    "mean": 2_050,
    "max": 2_050,
    "mil-score": 525_826,
    "mil-rnn": 147_970 + 525_826,
    "abmil": 641_386,
    "clam-sb": 790_791,
    "clam-mb": 791_048,
    "dsmil": 153_860,
    "transmil": 2_672_146,
}


def build(kind, n_classes=2, recipe="paper", **options):
    torch.manual_seed(0)
    if kind not in ("linear", "mean", "max"):
        options["width"] = 32
    settings = settings_of(kind=kind, recipe=recipe, options=options)
    return settings.build(6, n_classes)


def chain(n_tiles, dtype=torch.float32):
    links = torch.arange(n_tiles)[:, None] + torch.tensor([0, -1, 1])
    return Tiles(torch.randn(n_tiles, 6).to(dtype), links.masked_fill(links == n_tiles, -1))


@pytest.mark.parametrize(("kind", "size"), PUBLISHED_SIZES.items())
def test_parameter_counts_are_the_published_ones(kind, size):
    network = settings_of(kind=kind, recipe="paper").build(1024, 2)

    assert sum(parameter.numel() for parameter in network.parameters()) == size


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_tiny_bags_give_finite_losses_gradients_and_scores(kind, recipe):
    for n_classes, n_tiles in [(2, 1), (3, 1), (2, 2), (3, 7)]:
        network, tiles = build(kind, n_classes, recipe), chain(n_tiles)

        network.loss(tiles, torch.tensor(1)).backward()
        scores = network.eval()(tiles)

        gradients = torch.cat([p.grad.ravel() for p in network.parameters() if p.grad is not None])
        assert gradients.isfinite().all()
        assert gradients.any()
        assert [x.shape for x in scores] == [(n_classes,), (n_tiles,), (n_tiles, n_classes)]
        assert all(x.isfinite().all() for x in scores)


@pytest.mark.parametrize("kind", KINDS)
def test_bfloat16_follows_float32(kind):
    network, tiles = build(kind, recipe="default").eval(), chain(300, torch.bfloat16)
    exact = network.loss(tiles._replace(features=tiles.features.float()), torch.tensor(1))

    with torch.autocast("cpu", torch.bfloat16):
        fast = network.loss(tiles, torch.tensor(1))
    fast.backward()

    assert fast.item() == pytest.approx(exact.item(), rel=0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_training_step_keeps_no_tensor_that_grows_faster_than_the_tiles(kind):
    def kept(n_tiles):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: sizes.append(x.numel()), lambda x: x
        ):
            build(kind, recipe="default").loss(chain(n_tiles), torch.tensor(1))
        return sum(sizes)

    assert kept(4000) <= 10.5 * kept(400)


@pytest.mark.parametrize("n_tiles", [1, 2, 7, 15, 16, 40])
def test_clams_most_and_least_attended_tiles_never_overlap(n_tiles):
    least, most = extremes(torch.ones(n_tiles), 8).tolist()

    assert len(least) == len(most) == min(8, n_tiles // 2)
    assert not set(least) & set(most)


@pytest.mark.parametrize("subtyping", [False, True])
@pytest.mark.parametrize("kind", ["clam-sb", "clam-mb"])
def test_clams_loss_is_the_published_one(kind, subtyping):
    network, tiles = build(kind, 3, svm=False, subtyping=subtyping).eval(), chain(40)
    h, gate = network.embed(tiles.features).relu(), network.attend
    a = gate.w(gate.v(h).tanh() * gate.u(h).sigmoid()).softmax(0).T.expand(3, -1)
    tile_losses = []
    for c in range(3) if subtyping else [1]:
        chosen, targets = a[c].topk(8).indices, [int(c == 1)] * 8
        if c == 1:
            chosen, targets = torch.cat([chosen, (-a[c]).topk(8).indices]), targets + [0] * 8
        logits = network.tile_heads(h[chosen])[:, 2 * c : 2 * c + 2]
        tile_losses.append(F.cross_entropy(logits, torch.tensor(targets)))
    bag_loss = F.cross_entropy(network.head(a @ h).diagonal(), torch.tensor(1))

    expected = 0.7 * bag_loss + 0.3 * torch.stack(tile_losses).mean()

    torch.testing.assert_close(network.loss(tiles, torch.tensor(1)), expected)


def literal_block(block, x):
    """Nyström attention with every matrix written out; exact attention for few tokens."""
    m, n = block.n_landmarks, len(x)
    padded = F.pad(block.norm(x), (0, 0, -n % m if n > m else 0, 0))
    q, k, v = (
        f(padded).view(len(padded), 8, -1).transpose(0, 1) for f in (block.q, block.k, block.v)
    )
    q = q / math.sqrt(q.shape[-1])
    weights = (q @ k.mT).softmax(-1)
    if n > m:
        q_marks, k_marks = (y.reshape(8, m, -1, y.shape[-1]).mean(2) for y in (q, k))
        a, eye = (q_marks @ k_marks.mT).softmax(-1), torch.eye(m)
        z = a.mT / (a.abs().sum(-1).max() * a.abs().sum(-2).max())
        for _ in range(6):
            z = 0.25 * z @ (13 * eye - a @ z @ (15 * eye - a @ z @ (7 * eye - a @ z)))
        weights = (q @ k_marks.mT).softmax(-1) @ z @ (q_marks @ k.mT).softmax(-1)
    mixed = weights @ v + block.filter(v[None])[0]
    return x + block.out(mixed.transpose(0, 1).flatten(1))[-n:]


@pytest.mark.parametrize("n_tiles", [1, 7, 16, 90])
def test_transmil_equals_its_literal_form(n_tiles):
    network, tiles = build("transmil").eval(), chain(n_tiles)
    side = math.ceil(math.sqrt(n_tiles))
    h = network.embed(tiles.features).relu()
    x = literal_block(network.first, torch.cat([network.token, h, h[: side**2 - n_tiles]]))
    square = x[1:].T.reshape(1, -1, side, side)
    square = square + sum(conv(square) for conv in network.ppeg.children())
    x = literal_block(network.last, torch.cat([x[:1], square[0].flatten(1).T]))

    torch.testing.assert_close(network.logits(tiles), network.head(x[0]))


@pytest.mark.parametrize("rate", [0.1, 0.25, 0.5])
def test_dropout_drops_its_share_at_every_place_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    x = torch.ones(20_001, 8)

    dropped = dropout(x, rate, training=True)

    assert ((dropped == 0).float().mean(0) - rate).abs().max() < 0.015
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert dropout(x, rate, training=False) is x
