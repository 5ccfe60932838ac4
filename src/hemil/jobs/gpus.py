"""Giving each job its own GPUs. Snakemake's `gpu` resource only counts them."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

SLOTS_PER_GPU = 2  # While one embedding job starts up or waits on the disk, the other computes.
POLL_S = 0.5


def visible_gpus(limit: int | None = None) -> list[str]:
    """Name the first `limit` GPUs as `CUDA_VISIBLE_DEVICES` does, without starting CUDA."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        listed = ",".join(answer.stdout.split()) if answer.returncode == 0 else ""
    names = [name.strip() for name in (listed or "").split(",")]
    return [name for name in names if name not in ("", "-1", "NoDevFiles")][:limit]


def _take(locks: list[Path], held: ExitStack) -> bool:
    """Take all of the locks or none."""
    with ExitStack() as trial:
        try:
            for lock in locks:
                trial.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            return False
        held.enter_context(trial.pop_all())
        return True


@contextmanager
def claim_gpus(gpus: list[str], count: int, folder: Path, *, shared: bool) -> Iterator[list[str]]:
    """Wait for `count` whole GPUs, or a `shared` place on the idlest one. A kill frees them."""
    # Cluster jobs all call their own GPU `0`.
    owner = f"{socket.gethostname()}-{os.environ.get('SLURM_JOB_ID', '')}"
    slots = [
        [folder / f"{owner}-{number}-{slot}.lock" for slot in range(SLOTS_PER_GPU)]
        for number in range(len(gpus))
    ]
    count = min(count, len(gpus))
    if not count:
        choices: list[tuple[list[str], list[Path]]] = [([], [])]
    elif shared:
        choices = [
            ([gpu], [own[slot]])
            for slot in range(SLOTS_PER_GPU)
            for gpu, own in zip(gpus, slots, strict=True)
        ]
    else:
        choices = [
            (gpus[first : first + count], [s for own in slots[first : first + count] for s in own])
            for first in range(len(gpus) - count + 1)
        ]
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        while True:
            for claimed, locks in choices:
                if _take(locks, held):
                    yield claimed
                    return
            time.sleep(POLL_S)
