"""The graph attention layer of Veličković et al. 2018 (Eq. 10 and 11 of the paper)."""

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn
from torch.nn import functional as F


class GraphAttention(nn.Module):
    """e'_i = sum over linked j of softmax_j(LeakyReLU(a · [We_i, We_j])) We_j, plus a bias.

    It equals PyTorch Geometric's one-headed `GATConv`. A tile has few links, so they fit a table,
    and the weighted sum is one kernel that never copies a vector for each link.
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
