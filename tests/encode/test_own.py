"""Encoders given as `module:function`."""

import importlib
import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from encoder_factory import cosines, drawn_tiles, fetch
from safetensors.torch import save_file
from study_factory import TINY, do, write_config

from hemil.config import load_config
from hemil.demo import write_cohort
from hemil.encode import load_encoder
from hemil.encode.consent import VARIABLE
from hemil.engine.stamps import Stamps
from hemil.errors import HemilError
from hemil.stages.common.ownership import open_ledger
from hemil.stages.planner import make_plan
from hemil.store import Results

TILES = drawn_tiles(3, 32)
BUILD = """
from pathlib import Path
import safetensors.torch, torch
from lab_layers import Net

def build():
    net, here = Net(), Path(__file__).parent
    net.load_state_dict({})
    return net
"""
READERS = {
    "w.pt": "torch.load(here / 'w.pt')",
    "w.safetensors": "safetensors.torch.load_file(here / 'w.safetensors')",
}
LAYERS = """
import torch

class Net(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 5, 4)

    def forward(self, images):
        return super().forward(images).relu().mean((2, 3))
"""


@pytest.fixture
def code(tmp_path, monkeypatch):
    """A study's folder of the user's code, on the path."""
    folder = tmp_path / "study/code"
    folder.mkdir(parents=True)
    (folder / "lab_layers.py").write_text(LAYERS)
    (folder / "lab.py").write_text(BUILD.format(READERS["w.pt"]))
    write_weights(folder, 0)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(VARIABLE, "")
    yield folder
    new_process()


def new_process():
    os.environ[VARIABLE] = ""
    importlib.invalidate_caches()
    for name in ("lab", "lab_layers"):
        sys.modules.pop(name, None)


def write_weights(folder, seed):
    torch.manual_seed(seed)
    weights = torch.nn.Conv2d(3, 5, 4).state_dict()
    torch.save(weights, folder / "w.pt")
    save_file(weights, folder / "w.safetensors")
    return weights


def embed(folder):
    new_process()
    return load_encoder(folder, threads=1).embed(TILES)


def test_it_keeps_the_weights_that_it_was_saved_with_and_refuses_other_code(tmp_path, code):
    weights = write_weights(code, 1)
    images = (torch.from_numpy(TILES).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    expected = torch.conv2d(images, **weights).relu().mean((2, 3))
    folder = fetch(tmp_path / "encoder", kind="lab:build", mean=[0.5] * 3, std=[0.25] * 3)

    first = embed(folder)
    write_weights(code, 2)
    (code / "lab_layers.py").write_text(LAYERS + "# A comment.\n")

    assert cosines(first, expected).min() > 0.999
    np.testing.assert_array_equal(embed(folder), first)
    (code / "lab_layers.py").write_text(LAYERS.replace(".relu()", ".relu().mul(2)"))
    with pytest.raises(HemilError, match="no longer gives the features"):
        embed(folder)


def test_a_strangers_folder_runs_no_code_until_it_is_allowed(tmp_path, code, monkeypatch):
    folder = fetch(tmp_path / "encoder", kind="lab:build")
    theirs = shutil.copytree(code, tmp_path / "theirs")
    for name in ("lab.py", "package/__init__.py", "package/inner.py"):
        (theirs / name).parent.mkdir(exist_ok=True)
        with (theirs / name).open("a") as file:
            file.write(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.syspath_prepend(theirs)
    described = json.loads((folder / "encoder.json").read_text())

    for kind in ("package.inner:build", "lab:build"):
        (folder / "encoder.json").write_text(json.dumps(described | {"source": kind}))
        with pytest.raises(HemilError, match=f"{VARIABLE}={kind}"):
            embed(folder)

    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv(VARIABLE, "lab:build")
    assert load_encoder(folder, threads=1).embed(TILES).shape == (3, 5)


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("absent:build", "", "PYTHONPATH"),
        ("lab:other", "", "has no attribute 'other'"),
        ("lab:build", "3", "returns a int"),
        ("lab:build", "torch.nn.Identity()", "one row of features"),
        ("lab:build", "torch.nn.Linear(7, 2)", "set `input_px`"),
    ],
)
def test_a_function_that_gives_no_encoder_says_why(tmp_path, code, kind, body, message):
    (code / "lab.py").write_text(f"import torch\ndef build():\n    return {body}")

    with pytest.raises(HemilError, match=message):
        fetch(tmp_path / "encoder", kind=kind)
    assert not (tmp_path / "encoder").exists()


def bag_keys(study):
    """Build the encoder if that is due, and return the keys that the bags must carry."""
    new_process()
    with chdir(study):
        plan = make_plan(load_config())
        assert not plan.due("fetch_encoder")
        do(plan, "build_encoder")
    return {key for name, key in plan.keys.items() if name.startswith("bag/")}


@pytest.mark.parametrize("weights", READERS)
def test_bags_are_outdated_by_any_change_to_the_code_or_weights(code, monkeypatch, weights):
    (code / "lab.py").write_text(BUILD.format(READERS[weights]))
    write_cohort((study := code.parent) / "cohort", 1, 0)
    write_config(study, TINY | {"encoders": [{"name": "mine", "kind": "lab:build"}]})
    open_ledger(Results(study / "results"))
    first = bag_keys(study)
    stamp = Stamps(Results(study / "results")).read("encoder/mine")
    assert set(stamp.facts["files"]) == {"code/lab.py", "code/lab_layers.py", f"code/{weights}"}

    code = Path(shutil.move(study, study := study.with_name("moved"))) / "code"
    monkeypatch.syspath_prepend(code)
    (code / weights).touch()
    (code / "notes.txt").write_text("Not read.")
    assert bag_keys(study) == first

    write_weights(code, 1)
    assert (second := bag_keys(study)).isdisjoint(first)
    (code / "lab_layers.py").write_text(LAYERS.replace("relu", "tanh"))
    assert (third := bag_keys(study)).isdisjoint(first | second)
    assert bag_keys(study) == third
