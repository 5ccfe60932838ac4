import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import yaml
from fake_machine import V100, fit_cards
from study_factory import CHECKOUT, command, make_study, run

from hemil.engine import gpus
from hemil.engine.gpus import Claim, claim_for, claim_gpus, on_own_gpus
from hemil.engine.plan import Job
from hemil.errors import HemilError
from hemil.hardware import find_cards, visible_gpus
from hemil.stages.embed_slides import EmbedSlides

TWO = ["3", "5"]


@pytest.mark.parametrize(
    ("listed", "limit", "expected"),
    [("3,5,6", 2, TWO), ("3, 5", None, TWO), ("3,5", 0, []), ("", 2, []), ("-1", 2, [])],
)
def test_only_the_granted_gpus_are_used(monkeypatch, listed, limit, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert visible_gpus(limit) == expected


def test_sharing_jobs_fill_both_gpus_before_they_double_up(tmp_path):
    with ExitStack() as held:
        claims = [held.enter_context(claim_gpus(TWO, 1, tmp_path, shared=True)) for _ in range(4)]
    assert claims == [["3"], ["5"], ["3"], ["5"]]


def test_a_training_job_has_its_gpu_to_itself(tmp_path):
    with (
        claim_gpus(TWO, 1, tmp_path, shared=False) as training,
        claim_gpus(TWO, 1, tmp_path, shared=True) as first,
        claim_gpus(TWO, 1, tmp_path, shared=True) as second,
    ):
        assert (training, first, second) == (["3"], ["5"], ["5"])


def test_a_job_for_all_gpus_waits_until_they_are_free(tmp_path):
    def claim_all():
        with claim_gpus(TWO, 2, tmp_path, shared=False) as claimed:
            return claimed

    with ThreadPoolExecutor(1) as pool:
        with claim_gpus(TWO, 1, tmp_path, shared=True):
            waiting = pool.submit(claim_all)
            with pytest.raises(TimeoutError):
                waiting.result(0.3)
        assert waiting.result() == TWO


@pytest.mark.slow
def test_a_run_spreads_embedding_over_exactly_the_granted_gpus(tmp_path, monkeypatch):
    # Devices that do not exist: jobs claim them all the same, and then compute on the CPU.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "91,92,93")
    study = make_study(tmp_path, encoders="imagenet", slides_per_job=8)
    # `--jobs` does not make this a cluster.
    run(command(study, "embeddings", "--jobs", "8"))
    logs = "".join(log.read_text() for log in tmp_path.glob("logs/*/embed_slides/**/*.log"))
    assert [gpu for gpu in ("91", "92", "93") if f"GPUs ['{gpu}']" in logs] == ["91", "92"]
    assert find_cards() or "has no GPU with a driver, so it uses the CPU" in logs


@pytest.mark.slow
def test_a_gpu_that_torch_cannot_use_stops_the_run_before_any_work(tmp_path, monkeypatch):
    fit_cards(monkeypatch, tmp_path, V100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-0")
    study = make_study(tmp_path / "study", encoders="imagenet")

    printed = run(command(study, "embeddings"), fails=True)

    assert "cannot use Tesla V100" in printed
    assert "pip install torch==" in printed
    assert not (study / "results/masks").exists()


def test_sharing_jobs_do_not_overtake_one_that_waits_for_the_whole_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "POLL_S", 0.01)
    order = []

    def job(name, shared):
        with claim_gpus(["3"], 1, tmp_path, shared=shared):
            order.append(name)

    with ThreadPoolExecutor(2) as pool, claim_gpus(["3"], 1, tmp_path, shared=True):
        pool.submit(job, "training", shared=False)
        time.sleep(0.3)
        pool.submit(job, "embedding", shared=True)
        time.sleep(0.3)
    assert order == ["training", "embedding"]


def test_a_job_that_a_neighbour_crowds_out_goes_on_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(gpus, "POLL_S", 0.01)
    monkeypatch.setattr(gpus.hardware, "find_cards", list)
    monkeypatch.setattr(gpus, "free_gpu_memory", lambda: None)
    neighbours, tries = ["one"], []

    def work():
        tries.append(len(neighbours))
        if neighbours:
            raise RuntimeError("CUDA out of memory")

    with ThreadPoolExecutor(1) as pool, claim_gpus(["3"], 1, tmp_path, shared=True):
        job = pool.submit(on_own_gpus, Claim(["3"], 1, shared=True), tmp_path, work)
        while not tries:
            time.sleep(0.01)
        time.sleep(0.1)
        neighbours.clear()
    job.result()
    assert tries == [1, 0]

    neighbours.append("another program")
    with pytest.raises(HemilError, match="GPU 3 has too little free memory"):
        on_own_gpus(Claim(["3"], 1, shared=True), tmp_path, work)


@pytest.mark.parametrize(
    ("use", "resources", "limit", "listed", "expected"),
    [
        ("scheduled", {"gres": "gpu:2", "gpu": 0}, None, "3,5", Claim(TWO, 2)),
        ("scheduled", {"gres": "gpu:a100:2"}, 0, "3,5", Claim(TWO, 2)),
        ("scheduled", {"gres": "gpu:1"}, None, None, Claim(["GPU-0"], 1)),
        ("scheduled", {"gpu": 0}, None, None, Claim([], 0)),
        ("own", {"gpu": 0}, None, "3,5", Claim([], 0)),
        ("shared", {"gpu": 0}, 0, "3,5", Claim([], 1, shared=True)),
        (None, {}, None, "3,5", Claim([], 0)),
    ],
)
def test_a_job_uses_its_grant(tmp_path, monkeypatch, use, resources, limit, listed, expected):
    fit_cards(monkeypatch, tmp_path, V100)
    if listed:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
    assert claim_for(use, resources, limit) == expected


def test_a_gpu_that_admits_one_process_is_not_shared(tmp_path, monkeypatch):
    fit_cards(monkeypatch, tmp_path, V100 | {"compute_mode": "Exclusive_Process"})
    assert claim_for("shared", {}, None) == Claim(["GPU-0"], 1, shared=False)


def test_a_job_that_claims_no_gpu_sees_none(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"CUDA_VISIBLE_DEVICES": "3,5"})
    seen = []
    on_own_gpus(claim_for(None, {}, None), tmp_path, lambda: seen.append(visible_gpus()))
    assert seen == [[]]


def test_the_cluster_profile_keeps_going_and_retries_within_twelve_hours():
    profile = yaml.safe_load((CHECKOUT / "profiles/slurm/config.yaml").read_text())
    job = Job("embed_slides", "all", n_items=500, input_mb=100 * 1024)

    asked = [EmbedSlides.runtime(job, attempt) for attempt in range(1, profile["retries"] + 2)]

    assert profile["keep-going"]
    assert asked == [415, 720, 720]
