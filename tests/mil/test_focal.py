"""The default aggregator where a few tiles in thousands decide, and where they do not."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda
from planted_bags import examples_of, save, selection_of, settings_of, train
from sklearn.metrics import roc_auc_score

from hemil import mil
from hemil.mil.aggregator import Tiles
from hemil.mil.focal.fitting import fit_focal
from hemil.mil.focal.scorer import FocalScorer
from hemil.mil.graph import link_tiles, sample_patches
from hemil.mil.weights import read_tensors
from hemil.store import Bag, read_json, write_bag

pytestmark = pytest.mark.slow
WIDTH, SIDE = 24, 50
CLASSES = ["normal", "metastasis"]
ENTRY = {"kind": "gat", "epochs": 2, "min_draws": 0}
TISSUES = np.random.default_rng(0).normal(size=(9, WIDTH))


def node(rng, label, n_tiles=40 * SIDE, lesion_side=2):
    """Six kinds of normal tissue in shares of the slide's own. Class c has a square of one more."""
    cells = np.stack(np.divmod(np.arange(n_tiles), SIDE), axis=1)
    kinds = rng.choice(6, n_tiles, p=rng.dirichlet(np.ones(6)))
    corner = rng.integers(np.maximum(cells.max(0) + 2 - lesion_side, 1))
    lesion = ((cells >= corner) & (cells < corner + lesion_side)).all(1) & (label > 0)
    kinds[lesion] = 5 + label
    features = TISSUES[kinds] + rng.normal(0, 0.6, (n_tiles, WIDTH)) + rng.normal(0, 0.1, WIDTH)
    return Bag(features.astype(np.float32), 256 * cells, 256), lesion


def stored(folder, bags, labels, classes=CLASSES):
    for number, bag in enumerate(bags):
        write_bag(folder / f"s{number:03d}.zarr", bag)
    names = [f"s{number:03d}" for number in range(len(bags))]
    return [
        mil.TrainingSlide(name, name, classes[label], None, folder / f"{name}.zarr")
        for name, label in zip(names, labels, strict=True)
    ]


def as_tiles(bag):
    return Tiles(torch.from_numpy(bag.features), torch.from_numpy(link_tiles(bag, "grid")))


def fitted(bags, labels):
    scorer, tiles = FocalScorer(WIDTH, labels.max() + 1), list(map(as_tiles, bags))
    fit_focal(scorer, examples_of(tiles, labels), 0)
    return scorer


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    rng, labels = np.random.default_rng(1), np.arange(80) % 2
    bags = [node(rng, label, SIDE * rng.integers(20, 60))[0] for label in labels]
    return stored(tmp_path_factory.mktemp("nodes"), bags, labels)


@pytest.fixture(scope="module")
def model(slides, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    fold = train(folder, ENTRY, slides, CLASSES, n_folds=4)
    return mil.load_model(save(folder / "model", ENTRY, [fold], CLASSES))


def test_four_tiles_in_two_thousand_are_found_and_marked(model):
    rng, labels = np.random.default_rng(2), np.arange(40) % 2
    bags, lesions = zip(*(node(rng, label) for label in labels), strict=True)

    predictions = [model.predict(bag) for bag in bags]

    assert roc_auc_score(labels, [p.probabilities[1] for p in predictions]) > 0.97
    for prediction, lesion in zip(predictions[1::2], lesions[1::2], strict=True):
        assert lesion[prediction.evidence[:, 1].argmax()]
        assert lesion[prediction.attention.argmax()]
        assert (prediction.evidence[~lesion, 1] > 0.5).mean() < 0.01


@pytest.mark.parametrize("label", [0, 1])
def test_the_amount_of_tissue_does_not_move_the_call(model, label):
    rng = np.random.default_rng(3)
    bag = node(rng, label)[0]
    twice = replace(
        bag, features=np.tile(bag.features, (2, 1)), coords=np.r_[bag.coords, bag.coords + 10**6]
    )

    calls = [model.predict(node(rng, label, n)[0]).predicted for n in [200, 2000, 20_000] * 2]

    assert calls == [CLASSES[label]] * 6
    np.testing.assert_allclose(
        model.predict(twice).probabilities, model.predict(bag).probabilities, atol=1e-3
    )


def test_a_lesion_that_fills_the_slide_is_not_taken_for_its_stain(model):
    bag, lesion = node(np.random.default_rng(4), 1, lesion_side=SIDE)

    assert lesion.all()
    assert model.predict(bag).predicted == "metastasis"


@pytest.mark.parametrize("gpu", [fake_cuda, pytest.param(nullcontext, marks=pytest.mark.gpu)])
def test_the_focal_branch_learns_on_a_gpu(gpu, tmp_path):
    rng, labels = np.random.default_rng(10), np.arange(48) % 2
    slides = stored(tmp_path, [node(rng, label, 12 * SIDE, 3)[0] for label in labels], labels)

    with gpu():
        fold = train(tmp_path, ENTRY | {"epochs": 1}, slides, CLASSES, n_folds=4)

    assert read_tensors(fold / "weights.safetensors")["network"]["focal.share"] > 0.5
    assert read_json(fold / "fold.json")["history"][0]["val_auc"] == 1


def test_each_class_finds_its_own_lesion_whichever_comes_first():
    rng, lesions = np.random.default_rng(5), np.arange(120) % 3
    labels = 2 - lesions
    bags = [node(rng, lesion, 10 * SIDE, 3)[0] for lesion in lesions]

    scorer = fitted(bags[:90], labels[:90])

    assert [int(scorer(as_tiles(bag)).logits.argmax()) for bag in bags[90:]] == list(labels[90:])


@pytest.mark.parametrize("tell", ["size", "every tile"])
def test_the_focal_branch_stays_out_where_no_spot_tells_the_label(tell):
    rng, labels = np.random.default_rng(6), np.arange(80) % 2
    sizes = SIDE * rng.integers(2, 5, 80) * (1 + 7 * labels * (tell == "size"))
    bags = [node(rng, 0, size)[0] for size in sizes]
    if tell == "every tile":
        for bag in bags[1::2]:
            bag.features[:] += 0.2 * TISSUES[8]

    assert fitted(bags, labels).slope == 0


def test_a_halfs_labels_have_no_say_in_its_own_focal_share():
    rng, halves = np.random.default_rng(7), np.arange(40) // 20
    logits, focal = rng.normal(size=(3, 40, 2)), rng.normal(size=(40, 2))
    labels, settings = focal.argmax(1), settings_of(kind="gat")

    first, second = (
        selection_of(settings, own, halves, logits, focal).held_out()
        for own in (labels, np.where(halves, labels, 1 - labels))
    )

    np.testing.assert_array_equal(first[:20], second[:20])
    assert np.abs(first[20:] - focal[20:]).mean() < 0.3 * np.abs(second[20:] - focal[20:]).mean()


@pytest.mark.parametrize("graph_is_right", [False, True])
def test_training_ends_early_only_where_the_focal_branch_decides_alone(graph_is_right):
    labels, halves = np.arange(80) % 2, np.arange(80) // 40
    focal = 2 * np.eye(2)[labels]
    logits = [graph_is_right * focal] * 4

    assert (
        selection_of(settings_of(kind="gat"), labels, halves, logits, focal).is_done
        != graph_is_right
    )


def test_a_sample_keeps_exactly_the_links_between_its_tiles():
    bag = node(np.random.default_rng(8), 0)[0]
    tiles = as_tiles(replace(bag, features=bag.coords))

    sample = sample_patches(tiles, 300)

    coords = sample.features.numpy()
    expected = link_tiles(Bag(coords, coords, 256), "grid")
    assert 200 < len(coords) < 310
    assert [set(row) - {-1} for row in sample.links.tolist()] == [set(r) - {-1} for r in expected]


def test_the_papers_sum_learns_from_thousands_of_raw_tiles(tmp_path):
    rng, labels = np.random.default_rng(9), np.arange(12) % 2
    bags = [node(rng, label, 60 * SIDE, 40)[0] for label in labels]
    slides = stored(tmp_path, [replace(bag, features=5 * bag.features) for bag in bags], labels)
    entry = {"kind": "gat", "recipe": "paper", "epochs": 8, "options": {"width": 64}}

    history = read_json(train(tmp_path, entry, slides, CLASSES, n_folds=3) / "fold.json")["history"]

    losses = [row["train_loss"] for row in history]
    assert len(losses) == 8
    assert losses[-1] < losses[0] < 2


def test_a_sampled_sum_stands_for_its_whole_bag():
    torch.manual_seed(0)
    tiles = as_tiles(node(np.random.default_rng(8), 0)[0])
    network = settings_of(kind="gat", pooling="sum").build(WIDTH, 2).eval()
    network.tile_head = None
    label = network(tiles).logits.argmin()

    sampled = [network.loss(sample_patches(tiles, 400), label).item() for _ in range(10)]

    assert np.mean(sampled) == pytest.approx(network.loss(tiles, label).item(), rel=0.2)


def test_the_focal_branch_is_fitted_and_scored_on_the_cpu_if_the_gpu_has_no_room(tmp_path, caplog):
    caplog.set_level("INFO", "hemil")
    rng, labels = np.random.default_rng(10), np.arange(32) % 2
    slides = stored(tmp_path, [node(rng, label, 6 * SIDE, 3)[0] for label in labels], labels)

    with fake_cuda() as gpu:
        gpu.room = 500_000  # The kernel of a bag takes 920 kB.
        fold = train(tmp_path, ENTRY | {"epochs": 1}, slides, CLASSES, n_folds=4)

    assert "to fit on whole bags" in caplog.text
    assert read_json(fold / "fold.json")["history"][0]["val_auc"] == 1
