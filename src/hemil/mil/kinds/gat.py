"""The paper's aggregator: graph attention between neighbours, then a global attention gate."""

from functools import cache
from statistics import fmean
from typing import Any, ClassVar, Literal

from jaxtyping import Float

from hemil.config.aggregators import PAPER_RADAM, GraphSettings

# Gates start nearly shut, where the sigmoid still has room to set one tile far above the rest.
GATE_OFFSET = -3.0
TILE_LOSS_SHARE = 0.75


@cache
def network() -> type:
    import torch
    from torch import Tensor, nn
    from torch.nn import functional as F

    from hemil.mil.aggregator import Aggregator, Examples, Scores, Tiles
    from hemil.mil.focal.scorer import FocalScorer
    from hemil.mil.layers.common import pooled
    from hemil.mil.layers.graph import GlobalGate, PrintedLayers, ResidualLayers

    class GraphAggregator(Aggregator):
        """With `printed`, Eq. 9 to 12 and a linear head.

        Otherwise the layers are residual, and each gate has a term for its tile alone: the mean key
        says little of a slide that is nearly all normal. And since any mean divides a lesion by the
        size of its slide, a focal branch stands beside it.
        """

        uses_graph = any_target = takes_batches = True
        unit: Float[Tensor, ""]
        """What a sum of tiles is divided by. It is the same for all slides, so it only rescales the
        head. Without it, thousands of tiles give first steps that shut every gate or overflow."""

        def __init__(
            self,
            n_features: int,
            n_classes: int,
            reduction: str = "mean",
            pooling: str = "normalised",
            printed: bool = False,
            width: int | None = None,
            focal: bool = True,
        ) -> None:
            super().__init__()
            width = width or (256 if printed else 64)
            self.layers = (PrintedLayers if printed else ResidualLayers)(n_features, width)
            self.gate = GlobalGate(width, reduction)
            self.own_gate = None if printed else nn.Linear(width, 1)
            self.v = nn.Linear(width, width, bias=False) if printed else None
            self.head = nn.Linear(width, n_classes)
            self.tile_head = None if printed else nn.Linear(width, n_classes)
            self.pooling = pooling
            self.takes_batches &= (reduction, pooling) == ("mean", "normalised")
            self.focal = FocalScorer(n_features, n_classes) if focal and not printed else None
            self.register_buffer("unit", torch.ones(()))
            self.register_load_state_dict_pre_hook(GraphAggregator._allow_earlier_formats)

        def fit(self, examples: Examples, seed: int) -> None:
            if self.pooling == "sum":
                self.unit.fill_(fmean(len(tiles.features) for tiles in examples))
            if self.focal is not None and examples.loss.has_classes:
                from hemil.mil.focal.fitting import fit_focal  # Prediction does not need it.

                fit_focal(self.focal, examples, seed)

        def forward(self, tiles: Tiles) -> Scores:
            if self.focal is None or not self.focal.share:
                return self.pool(self.layers(tiles), tiles)
            if self.focal.share == 1:
                return self.focal(tiles)
            return self.pool(self.layers(tiles), tiles).mixed(self.focal(tiles), self.focal.share)

        def pool(self, e: Float[Tensor, "tile width"], tiles: Tiles) -> Scores:
            gates = self.gate(e, tiles)
            if self.own_gate is not None:
                gates = gates + self.own_gate(e)[:, 0] + GATE_OFFSET
            # Dividing by the sum of the gates, in logs so that it cannot be 0/0.
            weights = (
                gates.sigmoid() if self.pooling == "sum" else tiles.softmax(F.logsigmoid(gates))
            )
            # The values and the head are both linear, so no tile needs its own value vector.
            readout = self.head.weight if self.v is None else self.head.weight @ self.v.weight
            votes = F.linear(e, readout).to(weights.dtype)
            unit = self.unit / tiles.stands_for if self.pooling == "sum" else self.unit
            logits = pooled(weights, votes) / unit + self.head.bias
            return Scores(logits, weights, votes + self.head.bias)

        def loss(self, tiles: Tiles, label: Tensor) -> Float[Tensor, ""]:
            """Unless `printed`, each tile must also predict its slide's label.

            That label is wrong for many tiles, but it trains the layers on all of them, not only on
            the few that the gate favours. It has its own head: sharing the slide's costs accuracy.
            """
            e = self.layers(tiles)
            loss = self.criterion(self.pool(e, tiles).logits.float(), label)
            if self.tile_head is None:
                return loss
            losses = self.task_loss.losses(self.tile_head(e).float(), tiles.to_tiles(label))
            tile_loss = (tiles.even() * losses).sum(-1).mean()
            return torch.lerp(loss, tile_loss, TILE_LOSS_SHARE)

        def _allow_earlier_formats(
            self, weights: dict[str, Tensor], prefix: str, *_: object
        ) -> None:
            """Formats 1 and 2 lack these parts, which as built have no say in a prediction."""
            for name, weight in self.state_dict().items():
                if name.partition(".")[0] in ("tile_head", "focal", "unit"):
                    weights.setdefault(prefix + name, weight)

    return GraphAggregator


class GatSettings(GraphSettings):
    title = "a graph attention network"
    default_keys: ClassVar = {
        "features": "filtered",
        "learning_rate": 1e-2,
        "weight_decay": 2.0,
        "bags_per_step": 8,
        "epochs": 16,
        "warmup_epochs": 7,
        "min_draws": 192,
        "max_tiles": 576,
        "max_steps": 24,
        "ridge": True,
    }
    paper_keys: ClassVar = PAPER_RADAM | {"pooling": "sum"}

    reduction: Literal["mean", "max"] = "mean"
    """How a tile's query-key products become its gate."""
    pooling: Literal["normalised", "sum"] = "normalised"
    """Whether the gated sum is divided by the sum of the gates."""

    def arguments(self) -> dict[str, Any]:
        return {"printed": self.recipe == "paper", **self.options} | self.model_dump(
            include={"reduction", "pooling"}
        )

    def details(self) -> list[str]:
        form = ["two residual graph layers", "each tile also trained on its slide's outcome"]
        form = ["two graph layers"] if self.arguments()["printed"] else form
        return [*form, f"{self.reduction} gates", f"{self.pooling} pooling", *super().details()]
