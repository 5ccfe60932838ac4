"""The paper's layers (Eq. 10 to 12), on the graph attention of Veličković et al. 2018."""

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn
from torch.nn import functional as F

from hemil.mil.aggregator import Tiles
from hemil.mil.layers.common import dropout

BLOCK_ELEMENTS = 2**24
FEATURE_DROPOUT = 0.5


class GraphAttention(nn.Module):
    """e'_i = sum over linked j of softmax_j(LeakyReLU(a · [We_i, We_j])) We_j, plus a bias.

    It equals PyTorch Geometric's one-headed `GATConv`, which took 3 times as long on 576 tiles and
    4 times on 10,000. A tile's few links fit a table, so no vector is copied for each link.
    """

    def __init__(self, n_features: int, width: int) -> None:
        super().__init__()
        self.w = nn.Linear(n_features, width, bias=False)
        self.a = nn.Linear(width, 2, bias=False)
        self.bias = nn.Parameter(torch.zeros(width))
        nn.init.xavier_uniform_(self.w.weight)
        nn.init.xavier_uniform_(self.a.weight)

    def forward(
        self, e: Float[Tensor, "tile feature"], links: Int64[Tensor, "tile link"] | None
    ) -> Float[Tensor, "tile width"]:
        h = self.w(e)
        if links is None:
            return h + self.bias
        h = h.to(self.bias.dtype)  # CUDA has no bfloat16 gradient for the weights below.
        own, other = self.a(h).to(h.dtype).unbind(1)
        rows = links.clamp(min=0)
        scores = F.leaky_relu(own[:, None] + other[rows], 0.2)
        alpha = scores.masked_fill(links < 0, -torch.inf).softmax(1)
        return F.embedding_bag(rows, h, per_sample_weights=alpha, mode="sum") + self.bias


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

    def forward(self, e: Float[Tensor, "tile width"], tiles: Tiles) -> Float[Tensor, " tile"]:
        if tiles.batch is not None:
            reduced = (e * tiles.to_tiles(self.k(tiles.even() @ e) @ self.q.weight)).sum(1)
        elif self.reduction == "mean":
            # The mean of row i is q_i · mean(K), and both projections are linear.
            reduced = F.linear(e, self.k(e.mean(0, keepdim=True)) @ self.q.weight)[:, 0]
        else:
            q, k = self.q(e), self.k(e)
            with torch.no_grad():
                blocks = q.split(max(1, BLOCK_ELEMENTS // len(k)))
                best = torch.cat([(block @ k.T).argmax(1) for block in blocks])
            reduced = (q * k.index_select(0, best)).sum(1)
        return reduced.to(self.q.weight.dtype) / e.shape[1] ** 0.5
