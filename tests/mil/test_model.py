"""The saved model: what it holds, predicts, flags and refuses."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from planted_bags import planted_bag, planted_slides, save, task_of, train

from hemil import mil
from hemil.config import EvaluationSettings
from hemil.errors import HemilError, UnusableSlide
from hemil.mil.folds import RECORD_FILE
from hemil.mil.model import FOLDS_DISAGREE, NO_POSITIONS, UNLIKE_TRAINING, Fold
from hemil.store import Bag, read_bag, read_json, read_table, write_bag, write_json

# The positive class stands first, where the networks have it last.
CLASSES, POSITIVE = ["metastasis", "normal"], "metastasis"
ENTRY = {"kind": "gat", "epochs": 1, "min_draws": 200, "bags_per_step": 2}
ENTRY |= {
    "options": {"focal": False},
    "ridge": False,
}  # A share would differ between a fold's halves.


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    slides = planted_slides(folder, CLASSES[::-1], 40)
    folds = [train(folder, ENTRY, slides, CLASSES, fold) for fold in (0, 1)]
    (folder / "encoder").mkdir()
    (folder / "encoder" / "encoder.json").write_text("{}")
    save(folder / "model", ENTRY, folds, CLASSES, folder / "encoder")
    return slides, folds, folder / "model"


@pytest.fixture(scope="module")
def model(study):
    return mil.load_model(study[2])


@pytest.mark.slow
def test_the_folder_holds_all_that_prediction_needs_and_names_no_slide(study, model, tmp_path):
    moved = shutil.copytree(study[2], tmp_path / "moved")
    bag, loaded = read_bag(study[0][0].bag), mil.load_model(moved)

    files = [path for path in moved.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors", ".tsv"}
    assert not any(b"s000" in path.read_bytes() for path in files)
    assert (loaded.encoder_folder / "encoder.json").is_file()
    assert (loaded.tiles.size_px, loaded.colour_rule, loaded.encoder_name) == (96, "stored", "toy")
    assert [row["fold"] for row in read_table(moved / "history.tsv")] == ["0", "1"]
    np.testing.assert_array_equal(loaded.predict(bag).evidence, model.predict(bag).evidence)


def test_a_model_that_names_no_mask_version_keeps_the_first(study, model, tmp_path):
    path = shutil.copytree(study[2], tmp_path / "old") / "model.json"
    write_json(path, read_json(path) | {"mask": {"method": "tissue", "min_tissue": 0.25}})
    assert (mil.load_model(path.parent).mask.version, model.mask.version) == (1, 2)


def test_out_of_fold_rows_are_what_each_folds_saved_network_says(study, model):
    slides, folds, _ = study

    slide_ids, numbers, outputs = mil.out_of_fold(folds, model.task)

    assert (slide_ids, numbers) == ([slide.slide_id for slide in slides], [0] * 20 + [1] * 20)
    alone = [model.predict(read_bag(s.bag), fold) for s, fold in zip(slides, numbers, strict=True)]
    np.testing.assert_allclose(
        [p.scores for p in alone], model.calibration.scores(outputs), atol=1e-5
    )
    assert all((p.predicted == POSITIVE) == (p.scores[0] >= model.threshold) for p in alone)
    assert np.mean([p.predicted == s.outcome for p, s in zip(alone, slides, strict=True)]) > 0.9


@pytest.mark.parametrize("rule", [None, "balanced"])
def test_a_rare_class_is_called_over_the_likeliest_only_on_request(tmp_path, rule):
    classes, rng = ["a", "b", "rare"], np.random.default_rng(0)
    labels = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    record = {
        "outputs": classes,
        "slide_ids": [f"s{number}" for number in range(200)],
        "labels": [classes[label] for label in labels],
        "logits": (rng.normal(size=(200, 3)) + np.eye(3)[labels]).tolist(),
    }
    write_json(tmp_path / RECORD_FILE, record)

    fitted = mil.calibrate([tmp_path], task_of(classes), EvaluationSettings(call=rule))

    p = fitted.scores(np.array(record["logits"]))
    scores = p / (p.mean(0) if rule else 1)
    assert fitted.columns(p)["predicted"].tolist() == [classes[i] for i in scores.argmax(1)]


def test_a_bag_of_100000_tiles_is_read_whole(model):
    bag = planted_bag(np.random.default_rng(0), 0, n_tiles=100_000)
    bag.features[-50:, 1] += 20

    prediction = model.predict(bag)

    assert prediction.evidence.shape == (100_000, 2)
    assert prediction.evidence[:, 0].argmax() >= 100_000 - 50


@pytest.mark.parametrize(("n_tiles", "expected"), [(30, 1), (3000, 3)])
def test_only_a_large_bag_is_shared_among_threads(model, monkeypatch, n_tiles, expected):
    read, used, before = Fold.read, set(), torch.get_num_threads()
    monkeypatch.setattr(Fold, "read", lambda *a: used.add(torch.get_num_threads()) or read(*a))
    torch.set_num_threads(3)
    try:
        model.predict(planted_bag(np.random.default_rng(0), 0, n_tiles=n_tiles))
        assert (used, torch.get_num_threads()) == ({expected}, 3)
    finally:
        torch.set_num_threads(before)


def test_only_slides_unlike_the_training_slides_are_flagged(model):
    rng = np.random.default_rng(5)
    usual = [planted_bag(rng, number % 2) for number in range(40)]

    assert sum(UNLIKE_TRAINING in model.predict(bag).flags for bag in usual) <= 1
    assert UNLIKE_TRAINING in model.predict(replace(usual[0], features=usual[0].features + 6)).flags


def test_positions_are_missed_only_by_a_model_that_learnt_from_them(model, tmp_path):
    slides = planted_slides(tmp_path, CLASSES[::-1], 8)
    placed = read_bag(slides[1].bag)
    for slide in slides:
        write_bag(slide.bag, Bag(read_bag(slide.bag).features))
    fold = train(tmp_path, ENTRY, slides, CLASSES)
    blind = mil.load_model(save(tmp_path / "model", ENTRY, [fold], CLASSES))

    without = blind.predict(Bag(placed.features))

    np.testing.assert_array_equal(blind.predict(placed).evidence, without.evidence)
    assert NO_POSITIONS not in without.flags + model.predict(placed).flags
    assert NO_POSITIONS in model.predict(Bag(placed.features)).flags


def test_folds_that_contradict_each_other_are_flagged(study, model):
    bag, contrary = planted_bag(np.random.default_rng(0), 1), mil.load_model(study[2])
    contrary.folds[0].readout.reverse()

    assert FOLDS_DISAGREE not in model.predict(bag).flags
    assert FOLDS_DISAGREE in contrary.predict(bag).flags


@pytest.mark.parametrize(
    ("features", "error", "words"),
    [
        (np.ones((3, 5)), HemilError, "takes 8 features"),
        (np.ones((0, 8)), UnusableSlide, "no tiles"),
        (np.full((3, 8), np.nan), UnusableSlide, "NaN"),
    ],
)
def test_a_bag_that_does_not_fit_is_refused(model, features, error, words):
    with pytest.raises(error, match=words):
        model.predict(Bag(features))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("model.json", {"format_version": 99}, "upgrade"),
        ("model.json", {"calibration": None}, "damaged"),
        ("model.json", {"settings": {"kind": "abmil"}}, "does not fit"),
        ("model.json", {"settings": {"kind": "builtins:print"}}, "must name a subclass"),
        ("model.json", None, "holds no model.json"),
        ("fold-1.safetensors", None, "missing or damaged"),
    ],
)
def test_a_damaged_model_is_refused(study, name, change, words, tmp_path):
    path = shutil.copytree(study[2], tmp_path / "model") / name
    if change is None:
        path.unlink()
    else:
        path.write_text(json.dumps(read_json(path) | change))

    with pytest.raises(HemilError, match=words):
        mil.load_model(path.parent)


def test_settings_and_joining_folds_need_no_torch():
    code = "import sys; from hemil.mil import save_model; sys.exit('torch' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
