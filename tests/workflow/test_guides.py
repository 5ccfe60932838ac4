"""The guides' commands, run as they are written."""

import os
import re
import shutil
import sys
import zipfile
from importlib import metadata

import numpy as np
import pytest
from manual import blocks
from study_factory import BIN, CHECKOUT, TINY, run, write_config

from hemil.demo import draw_slide, write_slide
from hemil.store import read_table, write_table

pytestmark = pytest.mark.slow


def link_torch(venv):
    """Lend a new environment this one's torch, whose CUDA build would take 5 GB of disk again."""
    (packages,) = venv.glob("lib/python*/site-packages")
    for package in metadata.distributions():
        if re.fullmatch("torch|torchvision|triton|nvidia-.*", package.name):
            for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (packages / name).exists():
                    (packages / name).symlink_to(package.locate_file(name))


@pytest.fixture(scope="module")
def follow(tmp_path_factory):
    """Runs a guide's commands: with HEMIL_TEST_INSTALL=1, from the wheel in a new environment."""
    programs = BIN
    if os.environ.get("HEMIL_TEST_INSTALL"):
        folder = tmp_path_factory.mktemp("install")
        run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, CHECKOUT])
        run([sys.executable, "-m", "venv", folder / "venv"])
        link_torch(folder / "venv")
        programs, pins = folder / "venv/bin", ["--constraint", CHECKOUT / "envs/constraints.txt"]
        run([programs / "pip", "install", "--no-compile", *pins, *folder.glob("*.whl")])
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    def follow(guide, folder, steps=slice(None)):
        script = "".join(blocks(CHECKOUT / f"docs/{guide}.md", "sh")[steps])
        assert script
        script = script.replace("--cores 16", "--cores 2")
        return run(["bash", "-ec", script], cwd=folder, env=environment)

    return follow


def write_slides(folder, numbers):
    """Draw slides, and return a row for each."""
    rows = []
    for n in numbers:
        label = ("normal", "tumor")[n % 2]
        pixels, _ = draw_slide(np.random.default_rng(n), label == "tumor")
        write_slide(folder / f"demo-{n:02d}.tiff", pixels, mpp=0.5)
        rows.append({"slide": f"demo-{n:02d}", "patient": f"P{n}", "label": label})
    return rows


def test_a_first_study_then_a_cluster_then_its_model_in_other_hands(follow, tmp_path):
    rows = write_slides(tmp_path / "slides", range(16))
    write_table(tmp_path / "labels.csv", list(rows[0]), rows)
    external = [
        {"path": f"new-slides/{r['slide']}.tiff", "patient_id": r["patient"], "label": r["label"]}
        for r in write_slides(tmp_path / "new-slides", range(20, 24))
    ]
    write_table(tmp_path / "external.csv", list(external[0]), external)
    study = tmp_path / "study"

    follow("first-study", tmp_path, slice(1))
    # Settings that make it short.
    own = {"samples": ["config/samples.tsv"], "tiles": {"size_px": 32, "mpp": 2.0}}
    write_config(study, TINY | own)
    follow("first-study", study, slice(1, None))
    assert (study / "results/report.html").exists()

    # test_slurm.py submits real jobs through the same profile.
    profile = "profiles/slurm/config.yaml"
    assert (study / profile).read_text() == (CHECKOUT / profile).read_text()
    assert follow("cluster", study).count("Nothing to be done") == 2

    shutil.rmtree(study)
    follow("someone-elses-model", tmp_path)
    theirs, ours = (
        [float(row["p_tumor"]) for row in read_table(tmp_path / name / "predictions.tsv")]
        for name in ("validation", "new-results")
    )
    assert len(theirs) == 4
    assert theirs == pytest.approx(ours, abs=1e-6)
    assert (tmp_path / "validation/report.html").exists()


def test_a_survival_study(follow, shared, tmp_path):
    with zipfile.ZipFile(shared / "data/tcga/brca.zip") as archive:
        rows = read_table(tmp_path / archive.extract("samples.tsv", tmp_path))[::7]
        archive.extractall(tmp_path, [row["features"] for row in rows])
    write_table(tmp_path / "samples.tsv", list(rows[0]), rows)

    follow("survival-study", tmp_path)

    results = tmp_path / "prognosis/results"
    assert {row["target"] for row in read_table(results / "targets.tsv")} == {"os", "hrd"}
    patients = read_table(results / "targets/os/patient_predictions.tsv")
    assert {row["aggregator"] for row in patients} == {"gat", "clinical", "gat+clinical"}
    assert all(np.isfinite(float(row["risk"])) for row in patients)
    assert "Kaplan" in (results / "targets/os/report.html").read_text()
