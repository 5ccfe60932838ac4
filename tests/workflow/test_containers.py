"""`--sdm apptainer`. The last test needs an image, and a machine on which Apptainer can run it."""

import csv
import os
import shlex
from contextlib import chdir
from pathlib import Path

import pytest
from fake_machine import A100, fit_amd_cards, fit_cards
from study_factory import BIN, N_TEST, N_TRAIN, TINY, command, make_study, run, write_config

import hemil
from hemil.config import load_config
from hemil.engine import containers
from hemil.stages.planner import make_plan
from hemil.store import read_table

ODD = "slides, 1:2"
# Notes its arguments, and runs the job's command with no container.
STAND_IN = """#!/bin/bash
[ "$1" = --version ] && exec echo apptainer version 1.4.5
printf '%s\\n' "$@" >> "$0.calls"
exec "${@: -3}"
"""


def test_mounts_hold_every_path_and_hide_no_top_folder():
    paths = ["/mnt/a/x/1.svs", "/mnt/a/y/../z/2.svs", "/mnt/b/c/3.svs"]
    assert containers.covering_folders(map(Path, paths)) == ["/mnt/a", "/mnt/b/c"]


@pytest.mark.slow
def test_a_job_sees_the_slides_the_users_modules_and_this_hemil(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"PYTHONPATH": "/usr/share:/no/such/folder"})
    study = make_study(tmp_path / ODD)
    with chdir(study):
        plan = make_plan(load_config())
        arguments = shlex.split(containers.study_arguments([plan.root], plan.input_paths()))

    mounts = {dst[4:]: Path(src[4:]) for _, src, dst in csv.reader(arguments[1::2])}
    assert mounts.pop(containers.PACKAGE_IN_IMAGE) == Path(hemil.__file__).parent
    assert all(source.is_dir() for source in mounts.values())
    for path in (plan.study.slides[0].path, study / "results", Path("/usr/share")):
        assert any(map((study / path).is_relative_to, mounts)), path


def test_a_container_gets_the_driver_of_its_own_node(tmp_path, monkeypatch):
    fit_cards(monkeypatch, tmp_path, A100)
    assert containers.driver_argument() == "--nv"
    fit_cards(monkeypatch, tmp_path)
    assert containers.driver_argument() == ""
    fit_amd_cards(tmp_path, 90010)
    assert containers.driver_argument() == "--rocm"


@pytest.mark.slow
def test_snakemake_hands_each_job_to_apptainer_with_the_mounts(tmp_path, monkeypatch):
    study, image = make_study(tmp_path / ODD), tmp_path / "hemil.sif"
    (tmp_path / "apptainer").write_text(STAND_IN)
    (tmp_path / "apptainer").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), str(BIN), os.environ["PATH"]]))
    monkeypatch.setenv("HEMIL_IMAGE", str(image))
    arguments = command(study, "tiles", "--sdm", "apptainer", cores=("--cores", "1"))
    assert "There is no image" in run(arguments, fails=True)
    image.touch()

    run(arguments)

    calls = (tmp_path / "apptainer.calls").read_text().split("exec\n--home\n")
    jobs = [call.splitlines() for call in calls if ".snakemake/scripts/" in call]
    assert len(jobs) == len(list(study.glob("logs/**/*.log"))) > 2
    for job in jobs:
        assert job[job.index("-c") - 2] == str(image)
        mounts = csv.reader(word for word in job if word.startswith("type=bind,"))
        assert any(study.is_relative_to(dst[4:]) for *_, dst in mounts)
    assert len(read_table(study / "results/slides.tsv")) == N_TRAIN + N_TEST


@pytest.mark.skipif(not os.environ.get("HEMIL_IMAGE"), reason="set HEMIL_IMAGE to a built image")
def test_a_study_runs_in_the_image_on_slides_outside_its_folder(tmp_path):
    slides, study = make_study(tmp_path / ODD), tmp_path / "study"
    write_config(study, TINY | {"samples": [str(slides / "cohort/samples.tsv")]})

    # Apptainer would show /tmp by itself.
    printed = run(command(study, "--sdm", "apptainer", "--apptainer-args=--no-mount tmp"))

    assert f"image {os.environ['HEMIL_IMAGE']}" in printed
    assert len(read_table(study / "results/predictions.tsv")) == N_TRAIN + N_TEST
