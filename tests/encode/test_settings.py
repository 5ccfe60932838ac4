"""Entries of `encoders`."""

from pathlib import Path

import pytest

from hemil.config import EncoderSettings, parse_config
from hemil.errors import HemilError


def entry(value):
    return parse_config({"encoders": [value]}).encoders[0]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("imagnet", "Did you mean 'imagenet'"),
        ("facebook/dinov2-small", "kind: timm, model: facebook/dinov2-small"),
        ("timm", "needs `model`"),
        ({"kind": "timm", "model": "imagenet"}, "kind imagenet"),
        ({"kind": "imagenet", "epochs": 77}, "takes no epochs"),
        ({"kind": "imagenet", "model": "uni"}, "takes no model"),
        ({"kind": "imported", "layers": [1]}, "takes no layers"),
        ({"kind": "simsiam", "init": "uni", "layers": [1]}, "takes no layers"),
        ({"kind": "simsiam", "init": "imagenet", "pooling": "cls"}, "takes no pooling"),
        ({"kind": "timm", "model": "./x", "recipe": "virchov2"}, "Did you mean 'virchow2'"),
        ({"kind": "simsiam", "recipe": "phikon"}, "Set `init` to 'phikon'"),
        ({"kind": "timm", "modle": "x"}, "Did you mean 'model'"),
        ("saved", "needs `model`"),
        ({"kind": "saved", "model": "../e", "input_px": 96}, "takes no input_px"),
        ({"kind": "imported", "mean": [0, 0, 0]}, "takes no mean"),
        ({"kind": "uni", "mean": [124, 116, 104]}, "mean.0: .* less than or equal to 1"),
        ({"kind": "uni", "std": [0.2, 0, 0.2]}, "std.1: .* greater than 0"),
        ({"kind": "uni", "crop": 224}, "crop: .* less than or equal to 1"),
        ({"kind": "mine:build", "crop": 0.5}, "needs `input_px`"),
        ({"kind": "uni", "precision": "int8"}, "int8 is for dino-small"),
        ({"kind": "uni", "merge_tokens": False}, "only dino-small merges"),
        ({"kind": "saved", "model": "../e", "precision": "fp32"}, "takes no precision"),
        ({"kind": "mine:build", "pooling": "cls"}, "takes no pooling"),
    ],
)
def test_a_bad_entry_says_what_to_write(value, message):
    with pytest.raises(HemilError, match=message):
        entry(value)


@pytest.mark.parametrize(
    "value",
    [
        "imagenet",
        "imported",
        "UNI2-h",
        {"name": "short", "kind": "simsiam", "epochs": 9, "init": "uni"},
        {"kind": "virchow2", "model": "./copy"},
        {"kind": "uni", "mean": [0, 0.5, 1], "crop": 0.5},
        {"kind": "saved", "model": "../other"},
        "my.module:build",
    ],
)
def test_a_dumped_entry_reads_back(value):
    settings = entry(value)

    assert EncoderSettings.model_validate(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("keys", "init", "pool_tiles"),
    [
        ({}, "dino-small", 4096),
        ({"pool_tiles": 9}, "dino-small", 9),
        ({"init": "./copy", "recipe": "dino-small"}, "./copy", 4096),
        ({"init": "imagenet"}, "imagenet", 50_000),
        ({"layers": [2, 3]}, "imagenet", 50_000),
        ({"variant": "paper"}, "imagenet", 50_000),
    ],
)
def test_simsiam_starts_from_dino_unless_its_keys_call_for_the_resnet(keys, init, pool_tiles):
    settings = entry({"kind": "simsiam", **keys})

    assert (settings.init, settings.pool_tiles) == (init, pool_tiles)
    assert EncoderSettings.model_validate(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize("kind", ["imagenet", "imported", "uni"])
def test_an_entry_of_an_earlier_plan_with_the_keys_of_all_kinds_reads_back(kind):
    stored = entry("simsiam").training_key() | entry(kind).model_dump(mode="json")

    assert EncoderSettings.model_validate(stored).source == entry(kind).source


def test_a_short_name_is_a_timm_entry():
    assert entry("uni") == entry({"name": "uni", "kind": "timm", "model": "uni"})


def test_only_what_changes_the_first_weights_changes_the_source_key():
    def key(**keys):
        return entry({"kind": "simsiam", **keys}).source_key()

    assert key() == key(name="other", epochs=9, precision="fp32")
    assert key(layers=[3, 1]) == key(layers=[1, 3]) != key()
    assert key(init="random") != key() != key(init="uni") != key(init="uni", pooling="mean")


def test_only_entries_whose_features_were_wrong_lose_the_keys_that_studies_have_stored():
    def key(model, **keys):
        return entry({"kind": "timm", "model": model, **keys}).source_key()

    def stored(model, recipe=None):
        return {"source": model, "recipe": recipe, "pooling": None}

    for model in ("uni", "bioptimus/H-optimus-0", "./mine", "facebook/dinov2-small"):
        assert key(model) == stored(model) != key(model, crop=1)
    kaiko = "1aurent/vit_large_patch14_reg4_224.kaiko_ai_towards_large_pathology_fms"
    for model in ("bioptimus/H-optimus-1", "./models/H-optimus-1", "./H-optimus-0", kaiko):
        assert key(model) != stored(model)
        assert key(model, recipe="h-optimus-0") == stored(model, "h-optimus-0")
    assert not {"mean", "std", "input_px", "crop"} & entry("simsiam").model_dump().keys()


def test_folders_are_told_from_hub_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("models/mine", "uni", "imagenet"):
        Path(name).mkdir(parents=True)

    def source(model):
        return entry({"kind": "timm", "model": model}).folder

    assert source("models/mine") == Path("models/mine")
    assert source("./absent") == Path("absent")
    assert source("facebook/dinov2-small") is source("uni") is None
    assert entry("imagenet").folder is None
