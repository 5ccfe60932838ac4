"""The SLURM profile on a real cluster. `.ci/run` starts one, with two fake GPUs."""

import os
import re
import subprocess
import time
from collections import Counter

import numpy as np
import pytest
from study_factory import CHECKOUT, command, make_study, run

from hemil.store import read_table

pytestmark = pytest.mark.skipif(
    not os.environ.get("HEMIL_TEST_SLURM"), reason="set HEMIL_TEST_SLURM=1 to submit jobs"
)
GPUS_OF = {"pretrain_encoder": 2, "embed_slides": 1, "train_fold": 2, "predict_slides": 1}


def cancel_first(rule, process):
    while process.poll() is None:
        for line in run(["squeue", "--noheader", "--format", "%i %k"]).splitlines():
            if rule in line:
                run(["scancel", line.split()[0]])
                return
        time.sleep(0.2)


def test_a_cluster_run_with_a_cancelled_job_gives_the_local_predictions(finished, tmp_path):
    options = [
        *("--profile", CHECKOUT / "profiles/slurm"),
        *("--slurm-status-command", "squeue", "--slurm-no-account"),
        *("--slurm-init-seconds-before-status-checks", "1", "--seconds-between-status-checks", "1"),
        # The local run's threads, on which the last bits of a sum depend.
        *("--set-threads", "pretrain_encoder=2", "embed_slides=2", "train_fold=1"),
        *("--set-resources", "pretrain_encoder:gpu=2", "pretrain_encoder:slurm_partition=gpu"),
        # Asked for by `gres`, with `gpu` unset and 0.
        *("embed_slides:gres=gpu:fake:1", "train_fold:gres=gpu:2", "train_fold:gpu=0"),
        # The manual's way to keep within a partition's time limit.
        *("--resources", "runtime=25", "--set-resource-scopes", "runtime=local"),
        *("--configfile", tmp_path / "more.yaml"),
    ]
    (tmp_path / "more.yaml").write_text("label: label")
    console = tmp_path / "console.txt"
    with console.open("w") as file:
        arguments = command(make_study(tmp_path), *options, cores=())
        process = subprocess.Popen(arguments, stdout=file, stderr=file)
    try:
        cancel_first("tile_slides", process)
        for config in ("config/config.yaml", "more.yaml"):
            (tmp_path / config).write_text("half: [an edit")
        assert process.wait(900) == 0, console.read_text()
    finally:
        process.terminate()
    assert "CANCELLED" in console.read_text()

    jobs = run(["squeue", "--noheader", "--states", "all", "--format", "%l %k %Z"]).splitlines()
    asked = [job.split()[:2] for job in jobs if job.endswith(str(tmp_path))]
    assert sorted(limit for limit, rule in asked if "tile_slides" in rule) == ["13:00", "25:00"]
    assert {limit for limit, rule in asked if "pretrain_encoder" in rule} == {"25:00"}
    assert not any("fetch_encoder" in rule for _, rule in asked)

    for rule, n_gpus in GPUS_OF.items():
        logs = list(tmp_path.glob(f"logs/*/{rule}/**/*.log"))
        assert logs
        for log in logs:
            (granted,) = re.findall(r"GPUs \[(.*)\]", log.read_text())
            assert Counter(granted)["'"] == 2 * n_gpus, log

    ours, local = (read_table(s / "results/predictions.tsv") for s in (tmp_path, finished))
    assert [row["slide_id"] for row in ours] == [row["slide_id"] for row in local]
    np.testing.assert_allclose(
        *([float(row["p_tumor"]) for row in rows] for rows in (ours, local)), atol=1e-5
    )
