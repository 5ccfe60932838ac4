"""Layers that several aggregators share."""

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """Dropout at the multiple of 1/256 nearest to `rate`.

    torch draws a random number for each element, which on a CPU costs more than the matrix
    products around it. Here one 64-bit draw serves eight elements.
    """
    cut = round(rate * 256)
    if not training or cut == 0:
        return x
    words = torch.empty(-(-x.numel() // 8), dtype=torch.int64, device=x.device)
    draws = words.random_(-(2**63), None).view(torch.uint8)[: x.numel()].view(x.shape)
    # Clamping keeps to vectorised kernels, which comparing and casting booleans do not.
    kept = draws.clamp_(cut - 1, cut).sub_(cut - 1).to(x.dtype) if cut < 256 else 0 * x
    return x * kept.mul_(256 / max(256 - cut, 1))


class GatedAttention(nn.Module):
    """a = softmax over tiles of w(tanh(Vh) * sigmoid(Uh)), from Ilse et al. 2018, Eq. 9."""

    def __init__(self, n_features: int, width: int, n_branches: int, dropout: float) -> None:
        super().__init__()
        self.v = nn.Linear(n_features, width)
        self.u = nn.Linear(n_features, width)
        self.w = nn.Linear(width, n_branches)
        self.dropout = dropout

    def forward(self, h: Float[Tensor, "tile feature"]) -> Float[Tensor, "branch tile"]:
        return self.scores(h).softmax(1)

    def scores(self, h: Float[Tensor, "tile feature"]) -> Float[Tensor, "branch tile"]:
        # An element survives a mask on each factor as often as it survives this one.
        rate = 1 - (1 - self.dropout) ** 2
        gated = dropout(self.v(h).tanh() * self.u(h).sigmoid(), rate, self.training)
        return self.w(gated).T.float()


def pooled(
    weights: Float[Tensor, "*bag tile"], votes: Float[Tensor, "tile class"]
) -> Float[Tensor, "*bag class"]:
    """Not a matrix product, which autocast would round to bfloat16."""
    return (weights[..., None, :] * votes.T).sum(-1)


def two_sided(logits: Float[Tensor, "*tile output"]) -> Float[Tensor, "*tile class"]:
    """Give a lone log-odds output one logit for each of its two classes."""
    return nn.functional.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


def extremes(attention: Float[Tensor, " tile"], k: int) -> Int64[Tensor, "2 k"]:
    """Return the least and the most attended tiles, at most k each and never the same tile."""
    k = min(k, len(attention) // 2)
    order = attention.argsort(stable=True)
    return torch.stack([order[:k], order[len(order) - k :]])


def priority(tile_logits: Float[Tensor, "tile class"]) -> Float[Tensor, " tile"]:
    """Return what tiles are ranked by, as log-odds: probabilities would tie at 1."""
    if tile_logits.shape[1] == 2:
        return tile_logits[:, 1] - tile_logits[:, 0]
    ranked = tile_logits.sort(1, descending=True).values
    return ranked[:, 0] - ranked[:, 1:].logsumexp(1)
