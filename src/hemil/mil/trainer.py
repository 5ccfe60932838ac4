"""The training loop that every aggregator shares."""

import copy
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from jaxtyping import Int64
from torch import Tensor

from hemil.config import AggregatorSettings
from hemil.device import free_gpu_memory, halving, is_out_of_memory
from hemil.errors import HemilError
from hemil.mil.aggregator import Aggregator, Scores, Tiles
from hemil.mil.bags import FoldBags, move
from hemil.mil.graph import sample_patches
from hemil.mil.optimiser import Optimiser
from hemil.mil.selection import Selection, balanced_loss
from hemil.mil.weights import read_tensors, write_tensors
from hemil.progress import Progress

logger = logging.getLogger(__name__)
CHECKPOINT_INTERVAL_S = 20
T = TypeVar("T")


def _autocast(tiles: Tiles) -> torch.autocast:
    x = tiles.features
    return torch.autocast(x.device.type, torch.bfloat16, enabled=x.dtype == torch.bfloat16)


@torch.no_grad()
def _read_whole(read: Callable[[Aggregator, Tiles], T], network: Aggregator, tiles: Tiles) -> T:
    """A score is of all tiles, so a bag that the GPU has no room for goes to the CPU."""
    try:
        with _autocast(tiles):
            return read(network, tiles)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    free_gpu_memory()
    logger.info(f"The GPU has no room for {len(tiles.features):,} tiles, so the CPU scores them.")
    tiles = move(tiles, torch.device("cpu"))
    return read(copy.deepcopy(network).cpu(), tiles._replace(features=tiles.features.float()))


def score(network: Aggregator, tiles: Tiles) -> Scores:
    """Return the scores of a bag, in float32 on the CPU."""
    if network.training:
        network.eval()
    scores = _read_whole(type(network).__call__, network, tiles)
    n_tiles = len(tiles.features)
    if not isinstance(scores, Scores) or (
        scores.attention.shape != (n_tiles,)
        or scores.tile_logits.shape != (n_tiles, *scores.logits.shape)
    ):
        raise HemilError(
            f"{type(network).__name__}.forward must return Scores(logits, attention, tile_logits) "
            "with the shapes [class], [tile] and [tile, class]."
        )
    return Scores(*(part.float().cpu() for part in scores))


def draw(
    labels: Int64[np.ndarray, " slide"], n_draws: int, balance: bool, rng: np.random.Generator
) -> Int64[np.ndarray, " draw"]:
    """Return an epoch's order. Each slide comes within one draw of its fair share."""
    order = rng.permutation(len(labels))
    shares = 1 / np.bincount(labels)[labels[order]] if balance else np.ones(len(labels))
    edges = shares.cumsum()
    marks = (np.arange(n_draws) + 0.5) * edges[-1] / n_draws
    drawn = rng.permutation(order[edges.searchsorted(marks)])
    if not balance:
        return drawn
    # The classes take turns. A step's chance excess of one class would otherwise drown the faint
    # gradient of a few telling tiles among thousands.
    turns = np.zeros(n_draws)
    for label in np.unique(labels):
        own = labels[drawn] == label
        turns[own] = np.arange(own.sum())
    return drawn[turns.argsort(kind="stable")]


@dataclass
class History:
    """What each epoch left."""

    train_losses: list[float] = field(default_factory=list)
    val_logits: list[np.ndarray] = field(default_factory=list)


class Trainer:
    """Trains a network on some rows of a fold's bags, and chooses its epoch on others."""

    def __init__(
        self,
        network: Aggregator,
        settings: AggregatorSettings,
        bags: FoldBags,
        labels: Int64[np.ndarray, " slide"],
        train_rows: Int64[np.ndarray, " train"],
        seed: int,
    ) -> None:
        self.network, self.settings, self.bags = network.to(bags.device), settings, bags
        self.labels, self.train_rows, self.seed = labels, train_rows, seed
        self.n_draws = max(len(train_rows), settings.min_draws)
        self.optimiser = Optimiser(network, settings, -(-self.n_draws // settings.bags_per_step))
        self.history = History()
        self._best: dict[str, Tensor] = {}

    def run_epoch(self, epoch: int) -> float:
        """Return the mean training loss."""
        # An epoch's randomness depends on its number alone, so a resumed run repeats it.
        rng = np.random.default_rng([self.seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)))
        order = draw(self.labels[self.train_rows], self.n_draws, self.settings.balance, rng)
        rows = self.train_rows[order].tolist()
        targets = torch.as_tensor(self.labels, device=self.bags.device)
        total = torch.zeros((), device=self.bags.device)
        progress = Progress(f"{self.settings.name}, epoch {epoch + 1}", len(rows), "bags")
        self.network.train()
        for start in range(0, len(rows), self.settings.bags_per_step):
            batch = rows[start : start + self.settings.bags_per_step]
            for row in batch:
                tiles = self.bags.on_cpu(row)
                learn = partial(self._learn, tiles, targets[row], 1 / len(batch))
                n_tiles = len(tiles.features)
                total += halving(learn, min(n_tiles, self.settings.max_tiles or n_tiles))[0]
            self.optimiser.step()
            progress.advance(len(batch))
        return float(total) / len(rows)

    def _learn(self, tiles: Tiles, target: Tensor, weight: float, n_tiles: int) -> Tensor:
        tiles = move(sample_patches(tiles, n_tiles), self.bags.device)
        with _autocast(tiles):
            loss = self.network.loss(tiles, target)
        loss.backward(torch.full_like(loss, weight))
        return loss.detach()

    def fit(
        self, val_rows: Int64[np.ndarray, " val"], selection: Selection, checkpoint: Path
    ) -> History:
        """Train until the selection is done, and leave the chosen weights in the network."""
        history, name = self.history, self.settings.name
        if not self.network.takes_steps:
            loss = balanced_loss(self._validate(self.train_rows), self.labels[self.train_rows])
            return History([loss], [self._validate(val_rows)])
        if checkpoint.exists():
            self._resume(checkpoint)
        saved_at = time.monotonic()
        progress = Progress(name, self.settings.epochs, "epochs at most", len(history.val_logits))
        while not selection.is_done(np.array(history.val_logits)):
            epoch = len(history.val_logits)
            loss = self.run_epoch(epoch)
            self.optimiser.swap_average()
            logits = self._validate(val_rows)
            if not (np.isfinite(loss) and np.isfinite(logits).all()):
                if epoch == 0:
                    raise HemilError(
                        f"Training of '{name}' diverged in its first epoch. "
                        "Lower its `learning_rate`, or set `features: standardised`."
                    )
                logger.warning(f"{name} diverged in epoch {epoch + 1}; an earlier one is kept.")
                break
            history.train_losses.append(loss)
            history.val_logits.append(logits)
            if selection.chosen(np.array(history.val_logits)) == epoch:
                self._best = {k: v.clone() for k, v in self.network.state_dict().items()}
            self.optimiser.swap_average()
            if time.monotonic() - saved_at >= CHECKPOINT_INTERVAL_S:
                self._save(checkpoint)
                saved_at = time.monotonic()
            val_loss = balanced_loss(selection.mixed(logits)[0], selection.labels)
            progress.advance(note=f"(val loss {val_loss:.3f})")
        self.network.load_state_dict(self._best)
        return history

    def _validate(self, rows: Int64[np.ndarray, " val"]) -> np.ndarray:
        self.network.eval()
        read = partial(_read_whole, type(self.network).logits, self.network)
        return torch.stack([read(self.bags[row]).float().cpu() for row in rows]).numpy()

    def _save(self, path: Path) -> None:
        write_tensors(
            path,
            {
                "network": self.network.state_dict(),
                "best": self._best,
                "optimiser": self.optimiser.state,
                "history": {key: np.array(value) for key, value in vars(self.history).items()},
            },
        )

    def _resume(self, path: Path) -> None:
        try:
            saved = read_tensors(path)
        except HemilError:
            logger.warning(f"The checkpoint {path} is damaged, so training starts again.")
            return
        self.network.load_state_dict(saved["network"])
        self._best = saved["best"]
        for key, tensor in self.optimiser.state.items():
            tensor.copy_(saved["optimiser"][key])
        self.history.train_losses += saved["history"]["train_losses"].tolist()
        self.history.val_logits += list(saved["history"]["val_logits"].numpy())
        logger.info(f"{self.settings.name}: resuming after epoch {len(self.history.val_logits)}")
