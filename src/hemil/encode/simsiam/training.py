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
from hemil.encode.simsiam.checkpoint import load_checkpoint, save_checkpoint
from hemil.encode.simsiam.memory import reusing_memory
from hemil.encode.simsiam.run import Run
from hemil.encode.simsiam.trainer import Group, Trainer
from hemil.encode.spec import resnet_spec
from hemil.errors import HemilError
from hemil.progress import Progress
from hemil.store import atomic, write_table

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_S = 120
MIN_SPREAD = 0.25
# The mean of a whole epoch would hide a late collapse.
WATCHED_STEPS = 10


def train(run: Run, device: torch.device) -> None:
    """Do this process's part of the run. The first process writes checkpoints and the encoder."""
    with reusing_memory():
        _train(run, Trainer(run, _load_start(run), device))


def _load_start(run: Run) -> Network:
    """The variant may pool earlier layers too, which needs no other weights."""
    network, layers = load_network(run.start), run.variant.layers
    if layers and network.spec.library == "resnet" and run.settings.layers is None:
        body = ResNet(layers)
        body.load_state_dict(network.body.state_dict())
        return Network(body, resnet_spec(network.spec.source, layers))
    return network


def _train(run: Run, trainer: Trainer) -> None:
    task, is_first = f"Pretraining '{run.settings.name}'", trainer.rank == 0
    # Each step's loss and spread stay on the device, so that the host need not wait for them.
    figures, done = torch.zeros(run.n_steps, 2, device=trainer.device), 0
    if saved := load_checkpoint(run.checkpoint, trainer.model, trainer.optimiser):
        done = len(saved["figures"])
        figures[:done] = saved["figures"]
    logger.info(
        f"{task} on {len(run.pool)} tiles of {len(run.pool.slide_ids)} slides, from "
        f"step {done} of {run.n_steps}, on {trainer.device} in {fast_dtype(trainer.device)}"
    )
    progress, note, saved_at = Progress(task, run.n_steps, "steps", done), "", time.monotonic()
    for step, groups in _read_ahead(run, trainer, done):
        figures[step], done = trainer.step(step, groups), step + 1
        if done % WATCHED_STEPS == 0 or done == run.n_steps:
            note = _check(run, *figures[:done][-WATCHED_STEPS:].mean(dim=0).tolist())
        progress.advance(note=note)
        if is_first and time.monotonic() - saved_at >= CHECKPOINT_INTERVAL_S:
            state = {"figures": figures[:done]}
            save_checkpoint(run.checkpoint, trainer.model, trainer.optimiser, state)
            saved_at = time.monotonic()
    if is_first:
        _save(run, trainer.finish(), figures.view(run.settings.epochs, -1, 2).mean(dim=1))
        logger.info(f"{task} is done {note}")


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


def _check(run: Run, loss: float, spread: float) -> str:
    """Fail if the latest steps went wrong; else describe them."""
    if not math.isfinite(loss + spread):
        raise _diverged(run)
    if spread < MIN_SPREAD:
        raise HemilError(
            f"Pretraining '{run.settings.name}' collapsed: all tiles give nearly the same output "
            f"(a spread of {spread:.3f}, where 1 is healthy). Check that the masks show tissue, "
            "lower the entry's `learning_rate`, or use `encoders: [dino-small]`."
        )
    return f"(loss {loss:.3f}, spread {spread:.3f})"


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
