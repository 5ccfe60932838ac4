"""The paper's aggregator: two graph attention layers and a global attention gate."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from hemil.config import AggregatorSettings
from hemil.mil.aggregators.base import Aggregator, Scores, Tiles
from hemil.mil.aggregators.graph_attention import GraphAttention

BLOCK_ELEMENTS = 2**24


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
            reduced = e @ (self.k(e.mean(0)) @ self.q.weight)
        else:
            q, k = self.q(e), self.k(e)
            with torch.no_grad():
                blocks = q.split(max(1, BLOCK_ELEMENTS // len(k)))
                best = torch.cat([(block @ k.T).argmax(1) for block in blocks])
            reduced = (q * k[best]).sum(1)
        return reduced.to(self.q.weight.dtype) / e.shape[1] ** 0.5


class GraphAggregator(Aggregator):
    """Eq. 9 to 12, then a linear head."""

    uses_graph = True

    def __init__(
        self,
        n_features: int,
        n_classes: int,
        width: int = 256,
        reduction: str = "mean",
        pooling: str = "normalised",
    ) -> None:
        super().__init__()
        self.first = GraphAttention(n_features, width)
        self.second = GraphAttention(width, width)
        self.gate = GlobalGate(width, reduction)
        self.v = nn.Linear(width, width, bias=False)
        self.head = nn.Linear(width, n_classes)
        self.pooling = pooling

    @classmethod
    def options_from(cls, settings: AggregatorSettings) -> dict[str, Any]:
        return {"reduction": settings.reduction, "pooling": settings.pooling, **settings.options}

    def forward(self, tiles: Tiles) -> Scores:
        e = F.elu(self.first(tiles.features, tiles.links))
        e = F.elu(self.second(e, tiles.links))
        gates = self.gate(e)
        # Dividing by the sum of the gates, in logs so that it cannot be 0/0.
        weights = gates.sigmoid() if self.pooling == "sum" else F.logsigmoid(gates).softmax(0)
        # The values and the head are both linear, so no tile needs its own value vector.
        votes = F.linear(e, self.head.weight @ self.v.weight).to(weights.dtype)
        logits = (weights[:, None] * votes).sum(0) + self.head.bias
        return Scores(logits, weights, votes + self.head.bias)
