"""From a starting network and the training slides to a pretrained encoder folder."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from hemil.device import halving, is_out_of_memory, pick_device
from hemil.encode.kinds.simsiam import SimSiamSettings
from hemil.encode.simsiam.pool import PoolSlide, build_pool
from hemil.encode.simsiam.run import Run
from hemil.encode.simsiam.training import train
from hemil.encode.spec import read_spec
from hemil.errors import HemilError
from hemil.store.files import remove_partial_files

logger = logging.getLogger(__name__)

# Batch norm and the drift take their statistics from a group, and those of two tiles are noise.
MIN_GROUP_TILES = 4


def pretrain(
    settings: SimSiamSettings,
    start: Path,
    out: Path,
    slides: Sequence[PoolSlide],
    *,
    seed: int,
    scratch: Path,
    threads: int,
    n_processes: int = 1,
) -> None:
    """Adapt the encoder in `start` to the slides' tiles, and write it to `out`.

    `scratch` holds the pool and the checkpoint. After a crash, call again with the same
    arguments to go on from there; for other arguments, give another folder.
    """
    remove_partial_files(scratch)
    pool = build_pool(
        sorted(slides, key=lambda slide: slide.slide_id),
        settings.pool_tiles,
        read_spec(start),
        scratch,
        seed=seed,
        threads=threads,
    )
    checkpoint = scratch / "checkpoint.safetensors"

    def train_in_groups(size: int) -> None:
        """Go on from the checkpoint, which holds for groups of any size."""
        own = settings.model_copy(update={"group_size": size})
        run = Run(settings=own, pool=pool, start=start, out=out, checkpoint=checkpoint, seed=seed)
        _train_on_devices(run, n_processes, threads)

    try:
        halving(train_in_groups, settings.group_size, MIN_GROUP_TILES)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise HemilError(
            f"Pretraining '{settings.name}' ran out of GPU memory, even with "
            f"{min(settings.group_size, MIN_GROUP_TILES)} tiles at a time. End other programs on "
            "the GPU, start from a smaller network (`init`), or use this one without SimSiam."
        ) from error


def _train_on_devices(run: Run, n_processes: int, threads: int) -> None:
    if n_processes > run.n_groups:
        logger.info(
            f"Pretraining '{run.settings.name}' uses {run.n_groups} of {n_processes} devices, "
            "one for each group in a batch. A larger `batch_size` would use more."
        )
        n_processes = run.n_groups
    if n_processes > 1:
        from hemil.encode.simsiam.processes import train_in_processes

        train_in_processes(run, n_processes, threads)
        return
    torch.set_num_threads(threads)
    with torch.random.fork_rng(devices=[]):
        train(run, pick_device())
