"""Training a fold: repeatable, resumable, bounded in memory, and strict about its input."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda
from planted_bags import planted_slides, save, task_of, train

from hemil import mil
from hemil.errors import HemilError
from hemil.mil import bags, trainer
from hemil.mil.weights import read_tensors
from hemil.store import Bag, read_bag, read_json, write_bag

CLASSES = ["normal", "tumor"]
GAT = {"kind": "gat", "epochs": 3, "min_draws": 0, "bags_per_step": 2}


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    return planted_slides(tmp_path_factory.mktemp("bags"), CLASSES, 16)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def with_bag(slides, row, features, folder):
    write_bag(folder / "odd.zarr", Bag(features))
    return [replace(s, bag=folder / "odd.zarr") if s is slides[row] else s for s in slides]


@pytest.mark.parametrize(("kind", "n_epochs_run"), [("gat", 2), ("mil-rnn", 1), ("mil-rnn", 4)])
@pytest.mark.slow
def test_a_broken_run_resumes_to_the_same_bytes(kind, n_epochs_run, slides, tmp_path, monkeypatch):
    entry, run_epoch, epochs = GAT | {"kind": kind}, trainer.Trainer.run_epoch, []
    whole = train(tmp_path / "whole", entry, slides, CLASSES)

    def breaking(self, epoch):
        epochs.append(epoch)
        if len(epochs) == n_epochs_run + 1:
            raise KeyboardInterrupt
        return run_epoch(self, epoch)

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(trainer.Trainer, "run_epoch", breaking)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, entry, slides, CLASSES)
    assert not (tmp_path / "fold0").exists()
    resumed = train(tmp_path, entry, slides, CLASSES)

    assert len(epochs) == (3 if kind == "gat" else 6) + 1
    assert contents(resumed) == contents(whole)
    assert not (tmp_path / "checkpoint").exists()


def test_a_damaged_checkpoint_and_another_slide_order_change_nothing(slides, tmp_path):
    (tmp_path / "checkpoint").mkdir()
    (tmp_path / "checkpoint" / "state.safetensors").write_bytes(b"torn")

    found = train(tmp_path, GAT, slides[7::-1] + slides[:7:-1], CLASSES)

    assert contents(found) == contents(train(tmp_path / "clean", GAT, slides, CLASSES))


def test_streamed_bags_give_the_same_bytes(tmp_path, monkeypatch):
    slides = planted_slides(tmp_path, CLASSES, 8, n_tiles=bags.MIN_FAST_TILES)
    load_file, streamed = bags.load_file, set()
    monkeypatch.setattr(bags, "load_file", lambda path: streamed.add(path) or load_file(path))
    held = train(tmp_path / "held", GAT, slides, CLASSES)
    assert not streamed

    found = train(tmp_path, GAT, slides, CLASSES, memory_bytes=50_000)

    assert 0 < len(streamed) < len(slides)
    assert contents(found) == contents(held)


def test_validation_slides_shape_neither_the_scaler_nor_the_steps(slides, tmp_path):
    entry = GAT | {"epochs": 1}
    changed = with_bag(slides, 0, 100 * read_bag(slides[0].bag).features, tmp_path)
    changed[1] = replace(changed[1], outcome="normal")

    first, second = (
        read_tensors(train(tmp_path / name, entry, cohort, CLASSES) / "weights.safetensors")
        for name, cohort in (("a", slides), ("b", changed))
    )

    for group in ("scaler", "network", "novelty"):
        torch.testing.assert_close(first[group], second[group], rtol=0, atol=0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bag_that_is_not_finite_is_named_and_nothing_is_written(value, slides, tmp_path):
    features = read_bag(slides[9].bag).features
    features[3, 2] = value

    with pytest.raises(HemilError, match=r"slide 'odd'.*NaN or infinite"):
        train(tmp_path, GAT, with_bag(slides, 9, features, tmp_path), CLASSES)
    assert not (tmp_path / "fold0").exists()


def test_a_bag_of_another_width_is_named(slides, tmp_path):
    with pytest.raises(HemilError, match="'s009' has 3 features a tile, but 's008' has 8"):
        train(tmp_path, GAT, with_bag(slides, 9, np.ones((4, 3), np.float32), tmp_path), CLASSES)


def test_a_patient_on_both_sides_is_refused(slides, tmp_path):
    with pytest.raises(HemilError, match="Patient 's000' is among both"):
        train(tmp_path, GAT, [*slides[:-1], replace(slides[-1], patient_id="s000")], CLASSES)


def test_divergence_is_an_error_and_never_a_model(slides, tmp_path):
    with pytest.raises(HemilError, match="diverged"):
        train(tmp_path, GAT | {"optimizer": "sgd", "learning_rate": 1e30}, slides, CLASSES)


def test_early_stopping_keeps_the_epoch_of_least_validation_loss(slides, tmp_path):
    shuffled = [replace(s, outcome=CLASSES[i // 2 % 2]) for i, s in enumerate(slides)]
    entry = {
        "kind": "abmil",
        "patience": 2,
        "warmup_epochs": 0,
        "learning_rate": 0.02,
        "weight_decay": 0,
        "min_draws": 32,
        "options": {"width": 16},
    }

    history = read_json(train(tmp_path, entry, shuffled, CLASSES) / "fold.json")["history"]

    assert len(history) < 30
    assert [row for row in history if row["chosen"]] == [min(history, key=lambda r: r["val_loss"])]


@pytest.mark.slow
def test_a_bag_too_large_for_the_gpu_is_learnt_in_part_and_scored_whole(tmp_path, caplog):
    caplog.set_level("INFO", "hemil")
    slides = planted_slides(tmp_path, CLASSES, 8, n_tiles=200)
    entry = GAT | {"epochs": 1, "ridge": False, "options": {"width": 32, "focal": False}}

    with fake_cuda() as gpu:
        gpu.room = 20_000  # A whole bag's hidden layer takes 25,600 bytes.
        fold = train(tmp_path, entry, slides, CLASSES)

    assert "Going on with 100" in caplog.text
    assert "the CPU scores them" in caplog.text
    model = mil.load_model(save(tmp_path / "model", entry, [fold], CLASSES))
    record = read_json(fold / "fold.json")
    order = [record["outputs"].index(name) for name in CLASSES]
    whole = [model.folds[0].read(read_bag(slide.bag))[0] for slide in slides[:4]]
    np.testing.assert_allclose(np.array(record["logits"])[:, order], whole, atol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["gat", "mil-rnn", "clam-mb", "dsmil", "transmil"])
def test_training_runs_on_a_gpu(kind, tmp_path):
    slides = planted_slides(tmp_path, CLASSES, 8, n_tiles=300)
    torch.cuda.reset_peak_memory_stats()

    fold = train(tmp_path, GAT | {"kind": kind}, slides, CLASSES)

    assert torch.cuda.max_memory_allocated() > 0
    assert np.isfinite(mil.out_of_fold([fold], task_of(CLASSES)).outputs).all()
