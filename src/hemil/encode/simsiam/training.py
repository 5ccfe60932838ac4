"""The loop over steps: checkpoints, the watch for collapse, and the finished encoder."""

import logging
import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from hemil.device import fast_dtype
from hemil.encode.libraries.resnet import ResNet
from hemil.encode.network import Network, load_network, save_network
from hemil.encode.resnet import resnet_spec
from hemil.encode.simsiam.checkpoint import load_checkpoint, save_checkpoint
from hemil.encode.simsiam.run import Run
from hemil.encode.simsiam.trainer import Group, Trainer
from hemil.errors import HemilError
from hemil.progress import Progress
from hemil.store import atomic, write_table

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_S = 120
MIN_SPREAD = 0.25


def train(run: Run, device: torch.device) -> None:
    """Do this process's part of the run. The first process writes checkpoints and the encoder."""
    try:
        _train(run, Trainer(run, _load_start(run), device))
    except torch.OutOfMemoryError:
        raise HemilError(
            f"Pretraining '{run.settings.name}' ran out of GPU memory. "
            f"Lower its `group_size`, which is {run.settings.group_size}."
        ) from None


def _load_start(run: Run) -> Network:
    network, layers = load_network(run.start), run.variant.layers
    if layers and network.spec.library == "resnet" and run.settings.layers is None:
        body = ResNet(layers)
        body.load_state_dict(network.body.state_dict())
        return Network(body, resnet_spec(network.spec.source, layers))
    return network


def _train(run: Run, trainer: Trainer) -> None:
    name, is_first = run.settings.name, trainer.rank == 0
    done, sums = 0, torch.zeros(run.settings.epochs, 2)
    if saved := load_checkpoint(run.checkpoint, trainer.model, trainer.optimiser):
        done, sums = int(saved["done"]), saved["sums"].clone()
    sums = sums.to(trainer.device)
    logger.info(
        f"Pretraining '{name}' on {len(run.pool)} tiles of {len(run.pool.slide_ids)} slides, from "
        f"step {done} of {run.n_steps}, on {trainer.device} in {fast_dtype(trainer.device)}"
    )
    progress, saved_at = (
        Progress(f"Pretraining '{name}'", run.n_steps, "steps", done),
        time.monotonic(),
    )
    for step, groups in _read_ahead(run, trainer, done):
        epoch, within = divmod(step, run.steps_per_epoch)
        sums[epoch] += trainer.step(step, groups)
        progress.advance()
        if within + 1 == run.steps_per_epoch:
            _check(run, epoch, *(sums[epoch] / run.steps_per_epoch).tolist())
        if is_first and time.monotonic() - saved_at >= CHECKPOINT_INTERVAL_S:
            state = {"done": torch.tensor(step + 1), "sums": sums}
            save_checkpoint(run.checkpoint, trainer.model, trainer.optimiser, state)
            saved_at = time.monotonic()
    if is_first:
        _save(run, trainer.model.encoder, sums / run.steps_per_epoch)


def _read_ahead(run: Run, trainer: Trainer, first: int) -> Iterator[tuple[int, list[Group]]]:
    """Yield each step from `first` on with its tiles, while the next step's are being read."""

    def read_all() -> Iterator[tuple[int, list[Group]]]:
        for epoch in range(first // run.steps_per_epoch, run.settings.epochs):
            for step, batch in enumerate(run.batches(epoch), epoch * run.steps_per_epoch):
                if step >= first:
                    yield step, trainer.read(step, batch)

    steps = read_all()
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, steps, None)
        while ready := coming.result():
            coming = reader.submit(next, steps, None)
            yield ready


def _check(run: Run, epoch: int, loss: float, spread: float) -> None:
    figures = f"epoch {epoch + 1} of {run.settings.epochs}: loss {loss:.3f}, spread {spread:.3f}"
    logger.info(f"Pretraining '{run.settings.name}', {figures}")
    if not math.isfinite(loss + spread):
        raise _diverged(run)
    if spread < MIN_SPREAD:
        raise HemilError(
            f"Pretraining '{run.settings.name}' collapsed ({figures}, where 1 is healthy): the "
            "network gives all tiles the same output. Check that results/masks shows tissue, "
            "lower the entry's `learning_rate`, or use `encoders: [imagenet]`."
        )


def _diverged(run: Run) -> HemilError:
    return HemilError(
        f"Pretraining '{run.settings.name}' diverged: its numbers are no longer finite. "
        "Lower the entry's `learning_rate`."
    )


def _save(run: Run, encoder: Network, history: Tensor) -> None:
    # The last update comes after the last loss that was checked.
    if not all(values.isfinite().all() for values in encoder.state_dict().values()):
        raise _diverged(run)
    about = {
        "settings": run.settings.model_dump(mode="json", exclude={"name", "init"}),
        "seed": run.seed,
        "n_tiles": len(run.pool),
        "n_steps": run.n_steps,
        "slide_ids": run.pool.slide_ids,
    }
    rows = [
        {"epoch": epoch, "loss": loss, "spread": spread}
        for epoch, (loss, spread) in enumerate(history.tolist(), start=1)
    ]
    with atomic(run.out) as partial:
        save_network(encoder.eval(), partial, {"pretraining": about})
        write_table(partial / "history.tsv", ["epoch", "loss", "spread"], rows)
