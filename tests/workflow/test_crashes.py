"""Whatever interrupts a run, the next one ends with the tables of an unbroken run."""

import os
import random
import shutil
import signal
import subprocess
import sys

import pytest
from study_factory import command, files, make_study, run, snakemake, tables

pytestmark = pytest.mark.slow
N_KILLS = 6


def killed_after(study, seconds):
    """Start a run and kill all of its processes; return False if it ends first."""
    with (study / "console.txt").open("w") as console:
        process = subprocess.Popen(
            command(study), stdout=console, stderr=console, start_new_session=True
        )
    try:
        assert process.wait(seconds) == 0, (study / "console.txt").read_text()
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return True
    return False


def test_kills_at_random_moments(finished, tmp_path):
    study, rng, n_kills = make_study(tmp_path), random.Random(0), 0
    while n_kills < N_KILLS:
        if killed_after(study, rng.uniform(3, 5 + n_kills)):
            n_kills += 1
        else:
            assert tables(study) == tables(finished)
            shutil.rmtree(study / "results")
    snakemake(study)
    assert tables(study) == tables(finished)
    assert files(study / "results/models") == files(finished / "results/models")
    assert not list(study.glob("results/**/.partial-*"))


def test_a_disk_that_fills(finished, tmp_path):
    results = make_study(tmp_path) / "results"
    results.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=600k", "tmpfs", results]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        # Full while tiling, while fetching weights, and while saving the pretrained encoder.
        for larger in ("8m", "50m", "1g"):
            assert "No space left" in snakemake(tmp_path, fails=True)
            run(["mount", "-o", f"remount,size={larger}", results])
        snakemake(tmp_path)
        assert tables(tmp_path) == tables(finished)
    finally:
        run(["umount", results])


def test_a_job_that_outlives_its_run_stops_when_the_next_one_starts(study):
    job = """
import shutil, time
from pathlib import Path
from hemil.engine.gpus import Claim
from hemil.engine.runner import run_job
from hemil.stages.common.plan import StudyPlan, StudyStage
from hemil.store import Results

class Slow(StudyStage):
    def run(self, names):
        shutil.rmtree(self.plan.folder.parent)  # As the next run does first.
        time.sleep(60)

plan = StudyPlan.load(Results(Path("results")))
run_job(Slow, plan, plan.receipt("write_report", "all"), 1, Claim([], 0))
"""
    assert "taken over" in run([sys.executable, "-c", job], cwd=study, fails=True)
