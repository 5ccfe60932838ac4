import copy
import os
import signal
import subprocess

import numpy as np
import pytest
import torch
from encoder_factory import drawn_tiles, fetch, fetch_or_skip
from safetensors.torch import load_file

from hemil.config import EncoderSettings
from hemil.encode import Network, load_encoder, load_network, save_network
from hemil.encode.simsiam import pretrain, training
from hemil.encode.simsiam.model import SimSiam, spread
from hemil.encode.simsiam.trainer import Trainer, rate_share
from hemil.encode.spec import resnet_spec
from hemil.errors import HemilError
from hemil.store import read_json, read_table

pytestmark = pytest.mark.slow

SMALL = {"kind": "simsiam", "layers": [1], "epochs": 2, "batch_size": 20, "group_size": 8}


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch, request):
    """Only a CPU repeats a run bit for bit."""
    if "gpus" not in request.node.name:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture
def run(start, slides, tmp_path):
    def run(name, *, start=start, slides=slides, seed=0, n_processes=1, **keys):
        out, scratch = tmp_path / name, tmp_path / f"{name}-scratch"
        settings = EncoderSettings.model_validate({**SMALL, **keys})
        options = {"seed": seed, "scratch": scratch, "threads": 1, "n_processes": n_processes}
        pretrain(settings, start, out, slides, **options)
        return out

    return run


@pytest.fixture
def vit(tmp_path):
    """A tiny timm ViT with dropout."""
    from hemil.encode.libraries.timm import Pooled, timm

    name = "vit_tiny_patch16_224"
    arguments = {"img_size": 48, "depth": 1, "embed_dim": 24, "proj_drop_rate": 0.1}
    torch.manual_seed(0)
    body = Pooled(timm.create_model(name, num_classes=0, **arguments), "own")
    spec = resnet_spec(name, []).model_copy(
        update={
            "library": "timm",
            "width": 24,
            "input_px": 48,
            "resize_px": 48,
            "architecture": {"name": name, "arguments": arguments, "pretrained_cfg": {}},
        }
    )
    save_network(Network(body, spec), tmp_path / "vit", {})
    return tmp_path / "vit"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def column(folder, name):
    return [float(row[name]) for row in read_table(folder / "history.tsv")]


def weights(folder):
    return torch.nn.utils.parameters_to_vector(load_network(folder).parameters()).detach()


class Crash(Exception):
    pass


def crash_at(monkeypatch, fatal_step):
    """Checkpoint after every step, crash once at `fatal_step`, and return the steps taken."""
    taken, step, crashes = [], Trainer.step, [fatal_step]

    def watched(self, number, groups):
        if number in crashes:
            crashes.clear()
            raise Crash
        taken.append(number)
        return step(self, number, groups)

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(Trainer, "step", watched)
    return taken


def test_the_loss_and_its_gradient_are_those_of_simsiams_pseudocode(start):
    torch.manual_seed(0)
    model = SimSiam(load_network(start), width=64, n_hidden=2).train()
    twin, views = copy.deepcopy(model), torch.randn(2, 6, 3, 32, 32)
    z = [twin.projector(twin.encoder(view)) for view in views]
    p = [twin.predictor(one) for one in z]
    p, z = ([one / one.norm(dim=1, keepdim=True) for one in both] for both in (p, z))
    expected = -((p[0] * z[1].data).sum() + (p[1] * z[0].data).sum()) / 12

    loss, _, _ = model(*views)
    (loss + expected).backward()

    torch.testing.assert_close(loss, expected)
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-3)


def test_drift_is_one_less_the_correlation_with_the_anchors(start):
    torch.manual_seed(0)
    model, x = SimSiam(load_network(start), 64, 1).eval(), torch.randn(6, 3, 32, 32)
    features = model.encoder(x).detach()

    drifts = [model(x, x, anchors)[1].item() for anchors in (3 * features + 1, -features)]

    assert drifts == pytest.approx([0, 2], abs=0.01)


def test_spread_runs_from_zero_for_equal_outputs_to_one_for_gaussian_ones():
    z = torch.randn(500, 128, generator=torch.Generator().manual_seed(0))

    assert spread(z).item() == pytest.approx(1, abs=0.01)
    assert spread(z[:1].expand_as(z)).item() == pytest.approx(0, abs=1e-6)


def test_the_papers_rate_follows_torchs_cosine_schedule():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 20)
    for step in range(20):
        assert rate_share(step, 20, warm_up=0) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()


def test_the_papers_batch_is_256_unless_set():
    entries = [{}, {"variant": "paper"}, {"variant": "paper", "batch_size": 8}]

    sizes = [
        EncoderSettings.model_validate(dict(kind="simsiam", **entry)).batch_size
        for entry in entries
    ]

    assert sizes == [64, 256, 8]


@pytest.mark.parametrize("variant", ["tuned", "paper"])
def test_pretraining_lowers_the_loss_and_writes_an_encoder(run, start, variant):
    keys = {"variant": variant, "epochs": 4, "batch_size": 16, "group_size": 16}
    out = run("out", init="random", learning_rate=1e-3, **keys)

    losses, about = column(out, "loss"), read_json(out / "encoder.json")["pretraining"]
    assert column(out, "epoch") == [1, 2, 3, 4]
    assert losses[-1] < losses[0] - 0.1
    assert min(column(out, "spread")) > 0.8
    assert (about["slide_ids"], about["n_tiles"], about["n_steps"]) == (["a", "b", "c"], 65, 16)
    assert not torch.equal(weights(out), weights(start))
    assert np.isfinite(load_encoder(out, threads=1).embed(drawn_tiles(3, 32))).all()


@pytest.mark.parametrize(
    "keys",
    [
        {"batch_size": 64, "group_size": 32},
        {"batch_size": 256, "group_size": 32},
        {"batch_size": 3, "group_size": 2, "pool_tiles": 4},
        {"pool_tiles": 2},
    ],
)
def test_no_batch_or_group_is_left_with_one_tile(run, keys):
    out = run("out", epochs=1, **keys)

    assert read_json(out / "encoder.json")["pretraining"]["n_steps"] == 1


@pytest.mark.parametrize(("variant", "width"), [("tuned", 256 + 512 + 1024), ("paper", 1024)])
def test_the_variant_chooses_the_pooled_layers(run, tmp_path, variant, width):
    start = fetch(tmp_path / "start", kind="simsiam", init="random", variant=variant)

    out = run("out", start=start, variant=variant, layers=None, epochs=1, pool_tiles=2)

    network = load_network(out)
    assert network(torch.zeros(1, 3, 32, 32)).shape[1] == network.spec.width == width


def test_dino_ends_a_quarter_of_the_way_to_its_trained_weights(run, monkeypatch, tmp_path):
    start = fetch_or_skip(tmp_path / "start", kind="simsiam")
    keys = {"start": start, "layers": None, "epochs": 1, "pool_tiles": 8, "batch_size": 4}
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "finish", lambda self: self.model.encoder)
        trained = weights(run("trained", **keys))
    crash_at(monkeypatch, 1)
    with pytest.raises(Crash):
        run("out", **keys)

    out = run("out", **keys)

    assert (trained - weights(start)).abs().max() > 5e-6
    expected = (trained + 3 * weights(start)) / 4
    torch.testing.assert_close(weights(out), expected, atol=1e-7, rtol=1e-6)
    assert load_encoder(out, threads=1).embed(drawn_tiles(3, 32)).shape == (3, 1536)


def test_the_seed_decides_the_bytes_and_the_order_of_slides_does_not(run, slides):
    first = run("first", epochs=1)

    assert contents(run("reversed", epochs=1, slides=slides[::-1])) == contents(first)
    assert not torch.equal(weights(run("other", epochs=1, seed=1)), weights(first))


@pytest.mark.parametrize(("network", "fatal_step"), [("start", 2), ("start", 3), ("vit", 4)])
def test_a_resumed_run_equals_an_unbroken_one(run, monkeypatch, request, network, fatal_step):
    start = request.getfixturevalue(network)
    unbroken = run("unbroken", start=start)
    taken = crash_at(monkeypatch, fatal_step)
    with pytest.raises(Crash):
        run("resumed", start=start)

    resumed = run("resumed", start=start)

    assert taken == list(range(6))
    assert contents(resumed) == contents(unbroken)
    assert not torch.equal(weights(resumed), weights(start))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda data: data[:-4000] + bytes(4000)], ids=["cut", "0"]
)
def test_a_damaged_checkpoint_is_not_used(run, monkeypatch, tmp_path, caplog, damage):
    taken = crash_at(monkeypatch, 1)
    with pytest.raises(Crash):
        run("out", epochs=1)
    checkpoint = tmp_path / "out-scratch" / "checkpoint.safetensors"
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))

    run("out", epochs=1)

    assert taken == [0, 0, 1, 2]
    assert "damaged" in caplog.text


def test_two_processes_finish_a_run_as_one_would(run, start, monkeypatch, caplog):
    """Three groups a batch, so the processes' shares are unequal."""
    monkeypatch.setenv("HEMIL_FP32", "1")
    one = run("one")
    crash_at(monkeypatch, 3)
    with pytest.raises(Crash):
        run("two")

    with caplog.at_level("INFO"):
        two = run("two", n_processes=2)

    assert "from step 3 of 6" in caplog.text
    assert column(two, "loss") == pytest.approx(column(one, "loss"), abs=1e-4)
    assert (weights(two) - weights(one)).norm() < 0.01 * (weights(one) - weights(start)).norm()


def test_when_one_process_dies_the_others_are_ended(run, monkeypatch):
    started = []

    class SecondIsKilled(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started.append(self)
            if len(started) == 2:
                os.kill(self.pid, signal.SIGKILL)

    monkeypatch.setattr(subprocess, "Popen", SecondIsKilled)

    with pytest.raises(RuntimeError, match="process 1 ended with status -9"):
        run("out", n_processes=2)

    assert [process.returncode for process in started] == [-9, -9]


@pytest.mark.parametrize(
    ("value", "message", "n_processes"), [(0.0, "collapsed", 2), (float("nan"), "diverged", 1)]
)
def test_a_broken_network_fails_and_leaves_no_encoder(
    run, start, tmp_path, value, message, n_processes
):
    network = load_network(start)
    network.body.conv1.weight.data.fill_(value)
    save_network(network, tmp_path / "broken", {})

    with pytest.raises(HemilError, match=message):
        run("out", start=tmp_path / "broken", n_processes=n_processes)

    assert not (tmp_path / "out").exists()


def test_a_collapse_in_the_last_steps_fails_the_run(run, monkeypatch):
    step = Trainer.step

    def dying(self, number, groups):
        if number == 4:
            self.model.encoder.body.conv1.weight.data.zero_()
            self.optimiser.state.clear()
            self.model.encoder.body.conv1.requires_grad_(False)
        return step(self, number, groups)

    monkeypatch.setattr(Trainer, "step", dying)
    monkeypatch.setattr(training, "WATCHED_STEPS", 2)
    monkeypatch.setenv("HEMIL_FP32", "1")

    with pytest.raises(HemilError, match="collapsed"):
        run("out", epochs=1, batch_size=8, pool_tiles=48)


def fill_memory(monkeypatch, first_step, room):
    """From `first_step` on, a group of over `room` tiles fails. Return the steps' group sizes."""
    taken, step = [], Trainer.step

    def cramped(self, number, groups):
        size = max(len(group.tiles) for group in groups)
        if number >= first_step and size > room:
            step(self, number, groups[:1])  # What a failed step leaves behind must not count.
            raise torch.OutOfMemoryError("CUDA out of memory.")
        taken.append(size)
        return step(self, number, groups)

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(Trainer, "step", cramped)
    return taken


def test_with_no_room_the_groups_are_halved_and_no_step_is_lost(run, monkeypatch):
    with monkeypatch.context() as patch:
        crash_at(patch, 1)
        with pytest.raises(Crash):
            run("by-hand", epochs=1, group_size=20)
    by_hand = run("by-hand", epochs=1, group_size=5)
    taken = fill_memory(monkeypatch, first_step=1, room=6)

    halved = run("halved", epochs=1, group_size=20)

    assert taken == [20, 5, 5]
    assert contents(halved) == contents(by_hand)


def test_with_no_room_for_the_smallest_group_the_message_says_what_to_do(run, monkeypatch):
    fill_memory(monkeypatch, first_step=0, room=3)

    with pytest.raises(HemilError, match=r"even with 4 tiles at a time.*smaller network"):
        run("out")


CRAMPED_SECOND_PROCESS = """
import runpy, torch
from hemil.encode.simsiam.trainer import Trainer
step = Trainer.step
def cramped(self, number, groups):
    if self.rank == 1 and len(groups[0].tiles) > 5:
        raise torch.OutOfMemoryError("CUDA out of memory.")
    return step(self, number, groups)
Trainer.step = cramped
runpy.run_module("hemil.encode.simsiam.processes", run_name="__main__")
"""


def test_when_one_process_has_no_room_all_go_on_with_smaller_groups(run, monkeypatch):
    class Cramped(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__([command[0], "-c", CRAMPED_SECOND_PROCESS, *command[-3:]], **options)

    monkeypatch.setattr(subprocess, "Popen", Cramped)

    out = run("out", epochs=1, group_size=10, n_processes=2)

    assert read_json(out / "encoder.json")["pretraining"]["settings"]["group_size"] == 5


@pytest.mark.gpu
def test_real_gpus_that_run_out_of_memory_go_on(run, make_slide, tmp_path):
    slides = [make_slide(tmp_path, "large", drawn_tiles(128, 256))]
    keys = {"slides": slides, "epochs": 1, "batch_size": 128, "group_size": 128}
    torch.cuda.reset_peak_memory_stats()
    run("roomy", **keys)
    allowed = 0.6 * torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        out = run("cramped", **keys)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

    assert read_json(out / "encoder.json")["pretraining"]["settings"]["group_size"] < 128


@pytest.mark.gpu(count=2)
def test_two_gpus_train_as_one_does(run):
    one, two = run("one"), run("two", n_processes=2)

    assert column(two, "loss") == pytest.approx(column(one, "loss"), abs=0.05)
    assert all(value.isfinite().all() for value in load_file(two / "model.safetensors").values())
