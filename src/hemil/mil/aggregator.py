"""What every aggregator takes, gives and can override."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

from hemil.outcomes.classes.loss import TaskLoss as CrossEntropy
from hemil.outcomes.loss import Labels, Loss


class Batch(NamedTuple):
    """Whose tiles are whose, where small bags are joined to share one pass."""

    owners: Int64[Tensor, " tile"]
    mask: Float[Tensor, "bag tile"]
    """0 for a bag's own tiles, and minus infinity for the others."""


class Tiles(NamedTuple):
    """A bag as an aggregator sees it."""

    features: Float[Tensor, "tile feature"]
    """Scaled as the settings ask. Large bags are trained on in bfloat16, under autocast."""
    links: Int64[Tensor, "tile link"] | None = None
    """Row numbers of each tile and its neighbours, padded with -1. `None` if the aggregator does
    not set `uses_graph`, or each tile is linked to itself alone."""
    stands_for: float = 1.0
    """How many of the bag's tiles each one stands for, where training sees a sample."""
    batch: Batch | None = None
    """Set only for an aggregator that `takes_batches`."""

    def softmax(self, scores: Float[Tensor, " tile"]) -> Float[Tensor, "*bag tile"]:
        """Return weights that sum to 1 over each bag's tiles."""
        return (scores if self.batch is None else scores + self.batch.mask).softmax(-1)

    def even(self) -> Float[Tensor, "*bag tile"]:
        return self.softmax(torch.zeros(len(self.features), device=self.features.device))

    def to_tiles(self, rows: Tensor) -> Tensor:
        """Give each tile its bag's row. A lone bag's is left to broadcast."""
        return rows if self.batch is None else rows[self.batch.owners]


class Scores(NamedTuple):
    """What an aggregator says of a bag."""

    logits: Float[Tensor, " class"]
    attention: Float[Tensor, " tile"]
    """Each tile's weight in the pooling; not negative."""
    tile_logits: Float[Tensor, "tile class"]
    """What each tile says of the classes. Heatmaps are made from it."""

    def mixed(self, other: "Scores", share: float | Tensor) -> "Scores":
        pairs = zip(self, other, strict=True)
        return Scores(*(own.to(theirs).lerp(theirs, share) for own, theirs in pairs))


@dataclass(frozen=True)
class Examples:
    """Training slides. Each bag is read when it is needed, as they may not all fit in memory."""

    read: Callable[[int], Tiles]
    labels: Labels
    loss: Loss

    def __iter__(self) -> Iterator[Tiles]:
        return map(self.read, range(len(self.labels)))


class Aggregator(nn.Module):
    """Turns a bag into a prediction.

    A subclass is built as `Class(n_features, n_classes, **options)` and defines `forward`. For
    a grade, a value or a risk, it has two classes: what lowers it, and what raises it.
    """

    uses_graph: ClassVar[bool] = False
    first_stage: ClassVar[str | None] = None
    """A kind that is trained first and frozen in the submodule `stage`."""
    takes_batches: bool = False
    """Whether its methods take many bags at once: see `Tiles.batch`."""
    any_target: ClassVar[bool] = False
    """Set it where you override `loss`, if that needs no classes."""
    task_loss: type[Loss] = CrossEntropy
    """Training sets it."""

    def __init_subclass__(cls) -> None:
        # What holds for a parent's code need not hold for a subclass's.
        cls.takes_batches = cls.__dict__.get("takes_batches", False)

    def fit(self, examples: Examples, seed: int) -> None:
        """Set the weights that are not learnt by gradient steps. By default there are none."""

    def forward(self, tiles: Tiles) -> Scores:
        raise NotImplementedError(f"{type(self).__name__} must define forward(tiles) -> Scores")

    def logits(self, tiles: Tiles) -> Float[Tensor, " class"]:
        """Return the bag's logits alone. Override it if the tile scores are costly."""
        return self(tiles).logits

    def criterion(self, logits: Tensor, label: Tensor) -> Float[Tensor, ""]:
        """Return the target's own loss."""
        return self.task_loss.losses(logits, label).mean()

    def loss(self, tiles: Tiles, label: Tensor) -> Float[Tensor, ""]:
        """Return what training minimises for one bag."""
        return self.criterion(self.logits(tiles).float(), label)
