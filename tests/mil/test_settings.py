"""Entries of `aggregators`, and classes of the user's own."""

import re
from pathlib import Path

import numpy as np
import pytest
from planted_bags import planted_bag, planted_slides, save, train

from hemil import mil
from hemil.config import AggregatorSettings, parse_config
from hemil.config.aggregators import KINDS
from hemil.errors import HemilError
from hemil.store import read_json

MANUAL = Path(__file__).parents[2] / "docs" / "aggregators.md"


def parse(entry):
    return parse_config({"aggregators": [entry]}).aggregators[0]


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("kind", KINDS)
def test_dumped_settings_load_unchanged(kind, recipe):
    settings = parse({"kind": kind, "recipe": recipe})

    assert AggregatorSettings.model_validate(settings.model_dump(mode="json")) == settings


def test_a_finished_study_is_trained_again_only_for_keys_that_were_changed():
    stored = read_json(Path(__file__).parent / "released" / "format-3" / "model.json")["settings"]
    entry = {"kind": "gat", "epochs": 2, "options": {"width": 8}}

    assert parse(entry).identity() == stored != parse(entry | {"ridge": False}).identity()


def test_a_recipe_fills_only_the_keys_left_out():
    settings = parse({"name": "gat", "recipe": "paper", "reduction": "max"})

    assert settings.model_dump(exclude={"name", "kind", "recipe", "options"}) == {
        "features": "raw",
        "graph": "grid",
        "reduction": "max",
        "pooling": "sum",
        "optimizer": "lookahead",
        "learning_rate": 2e-4,
        "final_learning_rate": None,
        "weight_decay": 1e-5,
        "betas": (0.9, 0.999),
        "bags_per_step": 1,
        "max_steps": None,
        "ridge": False,
        "epochs": 50,
        "patience": None,
        "min_epochs": 0,
        "warmup_epochs": 0,
        "min_draws": 0,
        "max_tiles": None,
        "balance": False,
        "average": False,
    }
    assert parse({"kind": "gat", "recipe": "paper", "epochs": 2}).epochs == 2


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("clam_sb", "Did you mean 'clam-sb'"),
        ({"kind": "gat", "epoch": 3}, "Did you mean 'epochs'"),
        ({"kind": "abmil", "reduction": "max"}, "does nothing for abmil"),
        ({"kind": "mine:Net", "recipe": "paper"}, "no published recipe"),
        ({"kind": "gat", "epochs": 0}, "greater than or equal to 1"),
    ],
)
def test_a_wrong_entry_is_refused(entry, words):
    with pytest.raises(HemilError, match=words):
        parse(entry)


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("hemil_has_no_such_module:Net", "cannot be imported"),
        ("torch.nn:Linear", "must name a subclass"),
        ("math:pow", "must name a subclass"),
        ("math:Net", "must name a subclass"),
        ({"kind": "abmil", "options": {"depth": 2}}, "depth"),
        ({"kind": "abmil", "options": {"width": -2}}, "width"),
    ],
)
def test_an_aggregator_that_cannot_be_built_is_explained(entry, words):
    with pytest.raises(HemilError, match=words):
        parse(entry).build(4, 2)


def test_the_manuals_own_class_trains_and_predicts(tmp_path, monkeypatch):
    (tmp_path / "my_models.py").write_text(
        re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text())[0]
    )
    monkeypatch.syspath_prepend(tmp_path)
    classes, rng = ["normal", "tumor"], np.random.default_rng(1)
    entry = {"kind": "my_models:TopTiles", "options": {"k": 3}, "epochs": 2, "learning_rate": 0.1}

    fold = train(tmp_path, entry, planted_slides(tmp_path, classes, 16), classes)
    model = mil.load_model(save(tmp_path / "model", entry, [fold], classes))

    predictions = [model.predict(planted_bag(rng, label)) for label in (0, 1)]
    assert model.settings.name == "TopTiles"
    assert [prediction.predicted for prediction in predictions] == classes
    assert (predictions[1].attention > 0.01).sum() == 3
