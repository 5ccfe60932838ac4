"""The GPU's code paths without a GPU: doctor's trials, on tensors that claim to be on one."""

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda

from hemil.cli import main
from hemil.config import EncoderSettings
from hemil.config.aggregators import KINDS
from hemil.doctor import checkup, trials
from hemil.doctor.samples import BAG_SIDE, draw_tiles, write_bags
from hemil.doctor.trials import Aggregating, Embedding, Pretraining, difference
from hemil.encode import fetch_encoder, load_encoder
from hemil.encode.probe import agreement

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _on_the_cpu_and_brief(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(trials, "TIMED_S", 0)


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    return write_bags(tmp_path_factory.mktemp("bags"))[:4]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A ViT of one block."""
    import timm

    folder = tmp_path_factory.mktemp("encoder")
    torch.manual_seed(0)
    shape = {"depth": 1, "img_size": 32}
    model = timm.create_model("vit_tiny_patch16_224", **shape)
    model.pretrained_cfg["input_size"] = (3, 32, 32)
    timm.models.save_for_hf(
        model, str(folder / "source"), model_args=shape, safe_serialization=True
    )
    entry = {"kind": "timm", "model": str(folder / "source")}
    fetch_encoder(EncoderSettings.model_validate(entry), folder / "encoder")
    return folder / "encoder"


def agrees_with_the_cpu(trial):
    exact = trial.exact()
    with fake_cuda() as gpu:
        found = trial.run(threads=1).values
    assert gpu.peak, "nothing reached the GPU"
    return difference(found, exact) <= trial.tolerance


def test_embedding(encoder):
    assert agrees_with_the_cpu(Embedding(encoder, side_px=32, n_timed_on_gpu=4))


def test_the_resnet_embeds_and_pretrains(tmp_path):
    entry = {"kind": "simsiam", "init": "random", "layers": [1]}
    fetch_encoder(EncoderSettings.model_validate(entry), tmp_path / "resnet")
    assert agrees_with_the_cpu(Embedding(tmp_path / "resnet", side_px=32, n_timed_on_gpu=4))
    assert agrees_with_the_cpu(Pretraining(tmp_path / "resnet", side_px=32, n_timed_on_gpu=4))


def test_simsiam(encoder):
    assert agrees_with_the_cpu(Pretraining(encoder, side_px=32, n_timed_on_gpu=4))


@pytest.mark.parametrize("kind", KINDS)
def test_an_aggregator(kind, slides, tmp_path):
    assert agrees_with_the_cpu(Aggregating(kind, slides, tmp_path, timed_side_on_gpu=BAG_SIDE))


def test_a_forgotten_move_is_caught_and_doctor_goes_on(slides, tmp_path, monkeypatch):
    some = {kind: Aggregating(kind, slides, tmp_path / kind, BAG_SIDE) for kind in ("mean", "max")}
    exact = {kind: trial.exact() for kind, trial in some.items()}
    with fake_cuda():
        assert checkup.examine(some, exact, threads=1).is_sound
        swapped = checkup.examine(some, dict(zip(some, reversed(exact.values()), strict=True)), 1)
        monkeypatch.setattr(torch.nn.Module, "to", lambda network, *_, **__: network)
        forgetful = checkup.examine(some, exact, threads=1)

    assert not swapped.is_sound
    assert not forgetful.is_sound
    assert sum("FAILED" in line and "same device" in line for line in forgetful.lines) == 2


def test_doctor_prints_each_kind_of_work_with_its_speed_and_memory(encoder, monkeypatch, capsys):
    monkeypatch.setattr(checkup, "KINDS", ["gat"])
    monkeypatch.setattr(checkup, "write_encoder", lambda _: encoder)

    assert main(["doctor", "--threads", "1"]) == 0

    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.endswith(" ok")]
    assert [row[0] for row in rows] == ["embedding", "simsiam", "gat"]
    assert all(float(figure.replace(",", "")) > 0 for row in rows for figure in row[1:3])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.nn.Linear(3, 3)(x),
        lambda x: torch.ones(3)[x.long()],
        lambda x: np.asarray(x[1:]),
    ],
)
def test_the_fake_refuses_what_cuda_does(mistake):
    with fake_cuda():
        on_gpu = torch.ones(3, device="cuda")
        mistake(on_gpu.cpu())
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake(on_gpu)


def test_embedding_halves_its_batch_when_memory_runs_out(encoder, caplog):
    caplog.set_level("INFO", "hemil")
    tiles = draw_tiles(70, 32)
    with fake_cuda() as gpu:
        loaded = load_encoder(encoder, threads=1)
        roomy = loaded.embed(tiles)
        gpu.room = gpu.peak // 10
        cramped = loaded.embed(tiles)
        n_halvings = caplog.text.count("out of memory")
        loaded.embed(tiles)

    assert agreement(cramped, roomy) > 0.9999
    assert caplog.text.count("out of memory") == n_halvings > 0
