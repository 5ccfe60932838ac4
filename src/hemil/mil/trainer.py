"""The training loop that every aggregator shares."""

import logging
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Int64
from torch import Tensor, nn

from hemil.config import AggregatorSettings
from hemil.device import halving
from hemil.errors import HemilError
from hemil.mil.aggregator import Aggregator
from hemil.mil.bags import BATCH_TILES, MIN_FAST_TILES, FoldBags, move
from hemil.mil.graph import sample_patches
from hemil.mil.optimiser import Optimiser
from hemil.mil.scoring import autocast, read_whole, unless_full
from hemil.mil.selection import ALL, Selection
from hemil.mil.weights import read_tensors, write_tensors
from hemil.outcomes.loss import Labels, Loss
from hemil.progress import Progress

logger = logging.getLogger(__name__)
CHECKPOINT_INTERVAL_S = 20


def draw(
    labels: Labels, n_draws: int, balance: bool, rng: np.random.Generator
) -> Int64[np.ndarray, " draw"]:
    """Return an epoch's order. Each slide comes within one draw of its fair share."""
    order, classes = rng.permutation(len(labels)), labels.values
    shares = labels.weights[order]
    if balance:
        shares /= np.bincount(classes, labels.weights)[classes[order]]
    edges = shares.cumsum()
    marks = (np.arange(n_draws) + 0.5) * edges[-1] / n_draws
    drawn = rng.permutation(order[edges.searchsorted(marks)])
    if not balance:
        return drawn
    # The classes take turns. A step's chance excess of one class would otherwise drown the faint
    # gradient of a few telling tiles among thousands.
    turns = np.zeros(n_draws)
    for label in np.unique(classes):
        own = classes[drawn] == label
        turns[own] = np.arange(own.sum())
    return drawn[turns.argsort(kind="stable")]


class Trainer:
    """Trains a network on some rows of a fold's bags, and chooses its epoch on others."""

    def __init__(
        self,
        network: Aggregator,
        settings: AggregatorSettings,
        bags: FoldBags,
        loss: Loss,
        labels: Labels,
        train_rows: Int64[np.ndarray, " train"],
        seed: int,
    ) -> None:
        self.network, self.settings, self.bags = network.to(bags.device), settings, bags
        self.labels, self.train_rows, self.seed = labels, train_rows, seed
        self.loss, network.task_loss = loss, type(loss)
        self.n_draws = max(round(labels.weights[train_rows].sum()), settings.min_draws)
        self.bags_per_step = settings.bags_per_step
        if settings.max_steps and np.median(bags.sizes[: len(train_rows)]) < MIN_FAST_TILES:
            # The weights settle in a few hundred steps, however many slides there are.
            n_steps = max(settings.max_steps, -(-settings.min_draws // self.bags_per_step))
            growth = max(1, self.n_draws / n_steps / self.bags_per_step) ** 0.5
            self.bags_per_step = round(growth * self.bags_per_step)
            self.n_draws = min(self.n_draws, n_steps * self.bags_per_step)
        self.optimiser = Optimiser(network, settings, -(-self.n_draws // self.bags_per_step))
        self.most_joined = network.takes_batches * (settings.max_tiles or BATCH_TILES)
        self.losses: list[float] = []
        self._best: dict[str, Tensor] = {}

    def run_epoch(self, epoch: int) -> float:
        """Return the mean training loss."""
        # An epoch's randomness depends on its number alone, so a resumed run repeats it.
        rng = np.random.default_rng([self.seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)))
        balance = self.settings.balance and self.loss.has_classes
        order = draw(self.labels[self.train_rows], self.n_draws, balance, rng)
        rows = self.train_rows[order].tolist()
        targets = torch.as_tensor(self.labels.values, device=self.bags.device)
        total = torch.zeros((), device=self.bags.device)
        progress = Progress(f"{self.settings.name}, epoch {epoch + 1}", len(rows), "bags")
        self.network.train()
        for start in range(0, len(rows), self.bags_per_step):
            batch = rows[start : start + self.bags_per_step]
            for group in self.bags.batches(batch, self.most_joined):
                total += self._learn(group, targets, 1 / len(batch))
            self.optimiser.step()
            progress.advance(len(batch))
        return float(total) / len(rows)

    def _learn(self, rows: list[int], targets: Tensor, weight: float) -> Tensor:
        """Return the sum of the bags' losses. A full GPU gets fewer at once, then fewer tiles."""

        def learn(some: list[int], n_tiles: int | None) -> Tensor:
            tiles = self.bags.joined(some)
            tiles = move(sample_patches(tiles, n_tiles) if n_tiles else tiles, self.bags.device)
            with autocast(tiles):
                loss = len(some) * self.network.loss(
                    tiles, targets[some if tiles.batch else some[0]]
                )
            loss.backward(torch.full_like(loss, weight))
            return loss.detach()

        if len(rows) > 1:
            return unless_full(
                lambda: learn(rows, None),
                lambda: torch.stack([self._learn([row], targets, weight) for row in rows]).sum(),
                f"for {len(rows)} bags at once, so it takes them in turn",
            )
        n_tiles = self.bags.sizes[rows[0]]
        return halving(partial(learn, rows), min(n_tiles, self.settings.max_tiles or n_tiles))[0]

    def fit(
        self, val_rows: Int64[np.ndarray, " val"], selection: Selection, checkpoint: Path
    ) -> list[float]:
        """Train until the selection is done, keep the chosen weights, and return the losses."""
        name = self.settings.name
        if not self.settings.takes_steps:
            selection.add(self._validate(val_rows))
            logits = self._validate(self.train_rows)
            return [float(self.loss.validation(logits, self.labels[self.train_rows]))]
        if checkpoint.exists():
            self._resume(checkpoint, selection)
        saved_at = time.monotonic()
        progress = Progress(name, self.settings.epochs, "epochs at most", len(self.losses))
        while not selection.is_done:
            epoch = len(self.losses)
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
            self.losses.append(loss)
            selection.add(logits)
            if selection.chosen == epoch:
                self._best = {k: v.clone() for k, v in self.network.state_dict().items()}
            self.optimiser.swap_average()
            if time.monotonic() - saved_at >= CHECKPOINT_INTERVAL_S:
                self._save(checkpoint, selection)
                saved_at = time.monotonic()
            progress.advance(note=f"(val loss {selection.votes[-1][ALL].loss:.3f})")
        self.network.load_state_dict(self._best)
        return self.losses

    def tile_logits(self, rows: Int64[np.ndarray, " val"]) -> Iterator[Tensor]:
        self.network.eval()
        for group in self.bags.batches(rows.tolist(), self.most_joined):
            scores = read_whole(
                nn.Module.__call__, self.network, self.bags.joined(group), self.bags.device
            )
            yield from scores.tile_logits.float().cpu().split([self.bags.sizes[r] for r in group])

    def _validate(self, rows: Int64[np.ndarray, " val"]) -> np.ndarray:
        self.network.eval()
        read = partial(read_whole, type(self.network).logits, self.network)
        groups = self.bags.batches(rows.tolist(), self.most_joined)
        logits = (read(self.bags.joined(group), self.bags.device) for group in groups)
        return np.vstack([own.float().cpu().numpy() for own in logits])

    def _save(self, path: Path, selection: Selection) -> None:
        write_tensors(
            path,
            {
                "network": self.network.state_dict(),
                "best": self._best,
                "optimiser": self.optimiser.state,
                "history": {
                    "train_losses": np.array(self.losses),
                    "val_logits": np.array(selection.logits),
                },
            },
        )

    def _resume(self, path: Path, selection: Selection) -> None:
        try:
            saved = read_tensors(path)
        except HemilError:
            logger.warning(f"The checkpoint {path} is damaged, so training starts again.")
            return
        self.network.load_state_dict(saved["network"])
        self._best = saved["best"]
        for key, tensor in self.optimiser.state.items():
            tensor.copy_(saved["optimiser"][key])
        self.losses += saved["history"]["train_losses"].tolist()
        for logits in saved["history"]["val_logits"].numpy():
            selection.add(logits)
        logger.info(f"{self.settings.name}: resuming after epoch {len(self.losses)}")
