from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from study_factory import command, make_study, run

from hemil.jobs.gpus import claim_gpus, visible_gpus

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


def test_a_run_spreads_embedding_over_exactly_the_granted_gpus(tmp_path, monkeypatch):
    # Devices that do not exist: jobs claim them all the same, and then compute on the CPU.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "91,92,93")
    run(command(make_study(tmp_path, encoders="imagenet", slides_per_job=4), "embeddings"))
    logs = "".join(log.read_text() for log in tmp_path.glob("logs/*/embed_slides/*/*.log"))
    assert [gpu for gpu in ("91", "92", "93") if f"GPUs ['{gpu}']" in logs] == ["91", "92"]
