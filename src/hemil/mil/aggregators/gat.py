"""The paper's aggregator: graph attention between neighbours, then a global attention gate."""

from statistics import fmean
from typing import Any

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn
from torch.nn import functional as F

from hemil.config import AggregatorSettings
from hemil.mil.aggregators.base import Aggregator, Examples, Scores, Tiles
from hemil.mil.aggregators.graph_attention import GraphAttention
from hemil.mil.aggregators.layers import dropout
from hemil.mil.focal.scorer import FocalScorer

BLOCK_ELEMENTS = 2**24
FEATURE_DROPOUT = 0.5
# Gates start nearly shut, where the sigmoid still has room to set one tile far above the rest.
GATE_OFFSET = -3.0
TILE_LOSS_SHARE = 0.75


class PrintedLayers(nn.Module):
    """Two graph attention layers (Eq. 10 and 11)."""

    def __init__(self, n_features: int, width: int) -> None:
        super().__init__()
        self.first = GraphAttention(n_features, width)
        self.second = GraphAttention(width, width)

    def forward(self, tiles: Tiles) -> Float[Tensor, "tile width"]:
        return F.elu(self.second(F.elu(self.first(tiles.features, tiles.links)), tiles.links))


class ResidualLayers(nn.Module):
    """A layer for the tile alone, to which two graph attention layers add its neighbours.

    The printed layers blur a tile with 24 others, which drowns a small lesion.
    """

    def __init__(self, n_features: int, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(n_features, width)
        self.first = GraphAttention(width, width)
        self.second = GraphAttention(width, width)

    def forward(self, tiles: Tiles) -> Float[Tensor, "tile width"]:
        e = F.relu(self.own(dropout(tiles.features, FEATURE_DROPOUT, self.training)))
        e = e + F.relu(self.first(e, tiles.links))
        return e + F.relu(self.second(e, tiles.links))


class GlobalGate(nn.Module):
    """The logit of Eq. 12's gate, phi(QK')/sqrt(d), without the tile-by-tile matrix QK'."""

    def __init__(self, width: int, reduction: str) -> None:
        super().__init__()
        self.q = nn.Linear(width, width, bias=False)
        self.k = nn.Linear(width, width, bias=False)
        self.reduction = reduction

    def forward(self, e: Float[Tensor, "tile width"]) -> Float[Tensor, " tile"]:
        if self.reduction == "mean":
            # The mean of row i is q_i · mean(K), and both projections are linear.
            reduced = F.linear(e, self.k(e.mean(0, keepdim=True)) @ self.q.weight)[:, 0]
        else:
            q, k = self.q(e), self.k(e)
            with torch.no_grad():
                blocks = q.split(max(1, BLOCK_ELEMENTS // len(k)))
                best = torch.cat([(block @ k.T).argmax(1) for block in blocks])
            reduced = (q * k.index_select(0, best)).sum(1)
        return reduced.to(self.q.weight.dtype) / e.shape[1] ** 0.5


class GraphAggregator(Aggregator):
    """With `printed`, Eq. 9 to 12 and a linear head.

    Otherwise the layers are residual, and each gate has a term for its tile alone: the mean key
    says little of a slide that is nearly all normal. And since any mean divides a lesion by the
    size of its slide, a focal branch stands beside it.
    """

    uses_graph = True
    unit: Float[Tensor, ""]
    """What a sum of tiles is divided by. It is the same for all slides, so it only rescales the
    head. Without it, thousands of tiles give first steps that shut every gate or overflow."""

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        reduction: str,
        pooling: str,
        printed: bool,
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
        self.focal = FocalScorer(n_features, n_classes) if focal and not printed else None
        self.register_buffer("unit", torch.ones(()))
        self.register_load_state_dict_pre_hook(_allow_earlier_formats)

    @classmethod
    def options_from(cls, settings: AggregatorSettings) -> dict[str, Any]:
        return {
            "printed": settings.recipe == "paper",
            **settings.options,
            "reduction": settings.reduction,
            "pooling": settings.pooling,
        }

    def fit(self, examples: Examples, seed: int) -> None:
        if self.pooling == "sum":
            self.unit.fill_(fmean(len(tiles.features) for tiles in examples))
        if self.focal is not None:
            from hemil.mil.focal.fitting import fit_focal  # Prediction does not need it.

            fit_focal(self.focal, examples, seed)

    def forward(self, tiles: Tiles) -> Scores:
        scores = self.pool(self.layers(tiles))
        return scores if self.focal is None else self.focal.mix_into(scores, tiles)

    def pool(self, e: Float[Tensor, "tile width"]) -> Scores:
        gates = self.gate(e)
        if self.own_gate is not None:
            gates = gates + self.own_gate(e)[:, 0] + GATE_OFFSET
        # Dividing by the sum of the gates, in logs so that it cannot be 0/0.
        weights = gates.sigmoid() if self.pooling == "sum" else F.logsigmoid(gates).softmax(0)
        # The values and the head are both linear, so no tile needs its own value vector.
        readout = self.head.weight if self.v is None else self.head.weight @ self.v.weight
        votes = F.linear(e, readout).to(weights.dtype)
        logits = (weights[:, None] * votes).sum(0) / self.unit + self.head.bias
        return Scores(logits, weights, votes + self.head.bias)

    def loss(self, tiles: Tiles, label: Int64[Tensor, ""]) -> Float[Tensor, ""]:
        """Unless `printed`, each tile must also predict its slide's label.

        That label is wrong for many tiles, but it trains the layers on all of them, and not only on
        the few that the gate favours. It has a head of its own: sharing the slide's costs accuracy.
        """
        e = self.layers(tiles)
        loss = F.cross_entropy(self.pool(e).logits.float(), label)
        if self.tile_head is None:
            return loss
        tile_loss = F.cross_entropy(self.tile_head(e).float(), label.expand(len(e)))
        return torch.lerp(loss, tile_loss, TILE_LOSS_SHARE)


def _allow_earlier_formats(
    network: GraphAggregator, weights: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Formats 1 and 2 lack these parts, which as built have no say in a prediction."""
    for name, weight in network.state_dict().items():
        if name.partition(".")[0] in ("tile_head", "focal", "unit"):
            weights.setdefault(prefix + name, weight)
