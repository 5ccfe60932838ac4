"""Screening: the light network, the tiles that are embedded, and the check on held-out slides."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from encoder_factory import drawn_tiles, fetch, tiny_vit, write_strip
from planted_bags import planted_bag, planted_slides, save, train

from hemil import mil
from hemil.encode import load_encoder
from hemil.encode.feature_files import import_features
from hemil.encode.spec import resnet_spec
from hemil.errors import HemilError, UnusableSlide
from hemil.screen import ScreenCheck, fit_screens, load_screen, read_check
from hemil.screen.check import Comparison
from hemil.screen.light import NoScreen, features_of, fit_map, load_light
from hemil.screen.record import require_screen, write_screen
from hemil.screen.selection import refine
from hemil.store import read_bag, write_bag

CLASSES = ["normal", "tumor"]
ENTRY = {"kind": "abmil", "learning_rate": 0.02, "epochs": 6, "weight_decay": 0.0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    slides = planted_slides(folder, CLASSES, 24, n_tiles=200, shift=8)
    folds = [train(folder, ENTRY, slides, CLASSES, fold) for fold in range(2)]
    return mil.load_model(save(folder / "model", ENTRY, folds, CLASSES))


def large_bag(label, seed=0):
    return planted_bag(np.random.default_rng(seed), label, n_tiles=4000, shift=12)


@pytest.mark.slow
def test_a_lesion_is_embedded_with_few_other_tiles_and_none_twice(model):
    bag, asked = large_bag(1), []
    estimates = bag.features + np.random.default_rng(1).normal(4, 1, bag.features.shape)
    # Only one tile of the lesion looks like it.
    estimates[1:4] = estimates[100:103]

    def embed(rows):
        asked.extend(rows)
        return bag.features[rows]

    mixed = refine(model, replace(bag, features=estimates.astype(np.float32)), embed)

    assert len(asked) == len(set(asked)) < 0.11 * 4000
    assert np.flatnonzero(~mixed.screened).tolist() == sorted(asked)
    assert not mixed.screened[:4].any()
    np.testing.assert_array_equal(mixed.features[asked], bag.features[asked])
    assert abs((mixed.features - bag.features)[mixed.screened].mean()) < 0.3
    assert model.predict(mixed).predicted == "tumor"


@pytest.mark.parametrize("sees_lesions", [True, False])
@pytest.mark.slow
def test_the_check_counts_changed_calls_and_refuses_a_blind_screen(model, tmp_path, sees_lesions):
    comparison = Comparison(model, {str(n): CLASSES[n % 2] for n in range(6)})
    for n in range(6):
        bag = large_bag(n % 2, seed=n)
        estimates = bag.features.copy()
        if not sees_lesions:
            estimates[:8] = np.median(estimates, axis=0)
        comparison.add(str(n), bag, estimates)

    write_screen(tmp_path, check := comparison.record())

    assert (check.n_slides, check.full, check.passed) == (6, 1, sees_lesions)
    assert read_check(tmp_path) == check
    if not sees_lesions:
        with pytest.raises(HemilError, match=r"changed the call on [23] of 6 .* from 1\.000"):
            require_screen(tmp_path)


@pytest.mark.parametrize(
    ("figures", "passed"),
    [
        ({"n_slides": 101, "n_changed": 1, "full": 0.9, "screened": 0.896}, True),
        ({"n_slides": 100, "n_changed": 1, "full": 0.9, "screened": 0.9}, False),
        ({"n_slides": 100, "n_changed": 0, "full": 0.9, "screened": 0.894}, False),
        ({"obstacle": "it is odd"}, False),
    ],
)
def test_the_bounds(figures, passed):
    assert ScreenCheck(**figures).passed == passed


@pytest.mark.parametrize("refusal", [IndexError, HemilError])
def test_an_encoder_that_refuses_small_tiles_only_has_no_screen(tmp_path, monkeypatch, refusal):
    def refuse(*_, **__):
        raise refusal("too small")

    monkeypatch.setattr("hemil.screen.light.read_spec", lambda _: resnet_spec("random", [1]))
    monkeypatch.setattr("hemil.screen.light.Encoder", refuse)
    with pytest.raises(NoScreen, match="tiles of 64 pixels"):
        load_light(tmp_path, 256, 1)


def test_a_model_with_no_screen_says_so(model):
    with pytest.raises(HemilError, match="has no screen"):
        load_screen(model, threads=1)


def embedded(folder, encoder, name, n_tiles, side=32):
    item, _ = write_strip(folder / f"{name}.tiff", drawn_tiles(n_tiles, side, seed=name))
    item = replace(item, mpp=48 / side)
    (bag,) = load_encoder(encoder, threads=1).embed_slides([item])
    write_bag(folder / f"{name}.zarr", bag)
    return item, folder / f"{name}.zarr"


def hugging_face_vit(folder):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.ViTConfig(num_hidden_layers=4, image_size=64, patch_size=8, **sizes)
    transformers.ViTModel(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(folder)
    return {"kind": "timm", "model": str(folder)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "entry",
    [
        lambda hub: {"kind": "dino-small", "model": tiny_vit(hub), "precision": "fp32"},
        lambda hub: {"kind": "timm", "model": tiny_vit(hub, "vit_large_patch16_224", depth=4)},
        hugging_face_vit,
        lambda hub: {"kind": "simsiam", "init": "random", "layers": [2]},
    ],
    ids=["dino", "timm", "transformers", "resnet"],
)
def test_each_library_has_a_lighter_network_that_estimates_its_features(tmp_path, entry):
    encoder = fetch(tmp_path / "encoder", **entry(tmp_path / "hub"))
    training, (item, path) = (embedded(tmp_path, encoder, n, 60, side=64) for n in (0, 1))
    light, bag = load_light(encoder, 64, threads=1), read_bag(path)

    estimates = fit_map(light, [training])(features_of(light, item, bag.coords))

    assert light.spec.side_px(64) < load_encoder(encoder, threads=1).spec.side_px(64)
    assert (estimates - bag.features).var(0).sum() < 0.5 * bag.features.var(0).sum()


@pytest.mark.slow
def test_a_copied_model_screens_a_slide_as_its_check_did(tmp_path, monkeypatch):
    # This model is never sure, and would ask for every tile.
    monkeypatch.setattr("hemil.screen.selection.SHARES", (0.03, 0.05, 0.15))
    encoder = fetch(tmp_path / "encoder", kind="simsiam", init="random", layers=[1])
    slides = [embedded(tmp_path, encoder, n, 20) for n in range(8)]
    item, path = embedded(tmp_path, encoder, 9, 400)
    rows = [mil.TrainingSlide(b.stem, b.stem, CLASSES[int(b.stem) % 2], None, b) for _, b in slides]
    entry = {"kind": "abmil", "epochs": 1, "min_draws": 0}
    folds = [train(tmp_path, entry, rows, CLASSES, fold) for fold in range(2)]
    folder = save(tmp_path / "model", entry, folds, CLASSES, encoder)
    held_out = {"new": ((item, path), tmp_path / "kept.npy")}

    fit_screens(encoder, {folder: {"new": None}}, slides, held_out, tmp_path / "work", threads=1)

    model = mil.load_model(shutil.copytree(folder, tmp_path / "elsewhere"))
    (bag,) = load_screen(model, threads=1).embed_slides([item])
    assert read_check(folder).embedded_share == pytest.approx(1 - bag.screened.mean())
    assert bag.screened.any()
    np.testing.assert_allclose(
        bag.features[~bag.screened], read_bag(path).features[~bag.screened], atol=1e-2, rtol=1e-2
    )
    write_bag(tmp_path / "screened.zarr", bag)
    np.testing.assert_array_equal(read_bag(tmp_path / "screened.zarr").screened, bag.screened)
    with pytest.raises(UnusableSlide, match="estimates"):
        import_features(tmp_path / "screened.zarr")
