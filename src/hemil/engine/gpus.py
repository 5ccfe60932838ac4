"""Giving each job its own GPUs. Snakemake's `gpu` resource only counts them."""

import logging
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from filelock import FileLock, Timeout

from hemil import hardware
from hemil.device import free_gpu_memory, is_out_of_memory, pick_device, try_gpus
from hemil.errors import HemilError

logger = logging.getLogger(__name__)
SLOTS_PER_GPU = 2  # While one embedding job starts up or waits on the disk, the other computes.
POLL_S = 0.5


class Claim(NamedTuple):
    """What a job takes: a number of these GPUs, whole or shared."""

    among: list[str]
    number: int
    shared: bool = False


def claim_for(use: str | None, resources: Mapping[str, Any], limit: int | None) -> Claim:
    """Turn a rule's `gpu_use` into a claim: `shared` or `own` here, `scheduled` on a cluster."""
    number = 1 if use == "shared" else resources.get("gpu") or 0
    if use == "scheduled":
        # However they were asked for: by `gpu`, by `gres`, or by a partition that always gives one.
        if (given := hardware.listed_gpus()) or "gpu" in str(resources.get("gres")):
            given = given or hardware.visible_gpus()
            return Claim(given, len(given))
        limit = None
    if not (use and number):
        return Claim([], 0)
    gpus = hardware.visible_gpus(limit)
    if use == "scheduled" and not gpus:
        logger.warning("This job asked for a GPU and was given none, so it uses the CPU.")
    is_shared = use == "shared" and not any(c.is_exclusive for c in hardware.visible_cards())
    return Claim(gpus, number, is_shared)


def check_gpus(gpus: list[str]) -> None:
    """Leave only these GPUs visible, and raise if torch cannot compute on one of them."""
    # CUDA reads this on first use, not when torch is imported.
    os.environ.update(hardware.showing_only(gpus))
    if hardware.visible_cards():
        try_gpus()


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
    count = min(count, len(gpus))
    if not count:
        yield []
        return
    # Cluster jobs all call their own GPU `0`.
    owner = f"{socket.gethostname()}-{os.environ.get('SLURM_JOB_ID', '')}"
    slots = [
        [folder / f"{owner}-{quote(gpu, safe='')}-{slot}.lock" for slot in range(SLOTS_PER_GPU)]
        for gpu in gpus
    ]
    if shared:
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
        # One job waits at a time. Else those that need less would take each place as it came free.
        with FileLock(folder / f"{owner}-queue.lock"):
            while not (claimed := next((c for c, locks in choices if _take(locks, held)), None)):
                time.sleep(POLL_S)
        yield claimed


def on_own_gpus(claim: Claim, folder: Path, work: Callable[[], None]) -> None:
    """Do a job's work. If a neighbour leaves it no room, wait and go on with the GPU to itself."""
    with claim_gpus(claim.among, claim.number, folder, shared=claim.shared) as gpus:
        logger.info(f"GPUs {gpus}.")
        os.environ.update(hardware.showing_only(gpus))
        if hardware.visible_cards():
            pick_device()  # On a cluster, this job is the first to see the GPU.
        elif gpus:
            logger.warning(
                f"This job was given GPU {', '.join(gpus)}, but {socket.gethostname()} has no GPU "
                "with a driver, so it uses the CPU."
            )
        try:
            return work()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if not claim.shared:
                raise HemilError(
                    f"GPU {', '.join(gpus)} has too little free memory for this job. Stop other "
                    "programs on it, use a larger one, or use the CPU: `--resources gpu=0`."
                ) from error
    free_gpu_memory()
    logger.info("The GPU has no room for two jobs, so this one waits to have it alone.")
    on_own_gpus(Claim(gpus, 1), folder, work)
