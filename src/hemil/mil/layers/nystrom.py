"""TransMIL's blocks, with Nyström attention (Xiong et al. 2021)."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional as F

from hemil.mil.layers.common import dropout

N_HEADS = 8
N_TAPS = 33
DROPOUT = 0.1


def pseudo_inverse(a: Float[Tensor, "head m m"]) -> Float[Tensor, "head m m"]:
    """Six steps of the iteration Z <- Z(13 - AZ(15 - AZ(7 - AZ)))/4."""
    z = a.mT / (a.sum(-1).max() * a.sum(-2).max())
    eye = torch.eye(a.shape[-1], device=a.device)
    with torch.autocast(a.device.type, enabled=False):
        for _ in range(6):
            az = a @ z
            z = z @ (13 * eye - az @ (15 * eye - az @ (7 * eye - az))) / 4
    return z


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    # With a batch axis, torch uses the kernel that never stores the weights.
    return F.scaled_dot_product_attention(q[None], k[None], v[None].to(q.dtype))[0]


def _weights(q: Tensor, k: Tensor) -> Tensor:
    return (q @ k.mT / q.shape[-1] ** 0.5).float().softmax(-1)


class Block(nn.Module):
    """x + attention(LayerNorm x), plus a filter along the tokens' values.

    With no more tokens than landmarks, each token is a landmark and the approximation is the
    exact attention, which is then computed directly.
    """

    def __init__(self, width: int, n_landmarks: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.q, self.k, self.v = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.filter = nn.Conv2d(
            N_HEADS, N_HEADS, (N_TAPS, 1), padding=(N_TAPS // 2, 0), groups=N_HEADS, bias=False
        )
        self.out = nn.Linear(width, width)
        self.n_landmarks = n_landmarks

    @staticmethod
    def _heads(x: Float[Tensor, "token width"]) -> Float[Tensor, "head token channel"]:
        return x.unflatten(1, (N_HEADS, -1)).transpose(0, 1)

    def _project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
        """Return the normed tokens, keys and values, and the length of their zero padding."""
        n_pad = -len(x) % self.n_landmarks if len(x) > self.n_landmarks else 0
        normed = F.pad(self.norm(x), (0, 0, n_pad, 0))
        return normed, self._heads(self.k(normed)), self._heads(self.v(normed)), n_pad

    def _landmarks(self, normed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the landmarks' queries, their keys, and the inverse of their attention."""
        means = normed.unflatten(0, (self.n_landmarks, -1)).mean(1)
        q, k = self._heads(self.q(means)), self._heads(self.k(means))
        return q, k, pseudo_inverse(_weights(q, k))

    def _add(self, x: Tensor, mixed: Float[Tensor, "head token channel"]) -> Tensor:
        return x + dropout(self.out(mixed.transpose(0, 1).flatten(1)), DROPOUT, self.training)

    def forward(self, x: Float[Tensor, "token width"]) -> Float[Tensor, "token width"]:
        normed, k, v, n_pad = self._project(x)
        q = self._heads(self.q(normed[n_pad:]))
        if len(x) <= self.n_landmarks:
            mixed = _weights(q, k) @ v
        else:
            q_marks, k_marks, inverse = self._landmarks(normed)
            mixed = _attend(q, k_marks, inverse @ _attend(q_marks, k, v))
        return self._add(x, mixed + self.filter(v[None])[0, :, n_pad:])

    def read_token(self, x: Float[Tensor, "token width"]) -> tuple[Tensor, Tensor]:
        """Return the first token's output alone, and its attention by head."""
        normed, k, v, n_pad = self._project(x)
        q = self._heads(self.q(normed[n_pad : n_pad + 1]))
        if len(x) <= self.n_landmarks:
            row = _weights(q, k)
        else:
            q_marks, k_marks, inverse = self._landmarks(normed)
            row = _weights(q, k_marks) @ inverse @ _weights(q_marks, k)
        # Padding has zero values, and only padding lies before the first token.
        row, v = row[..., n_pad:], v[:, n_pad:]
        near = v[:, : N_TAPS // 2 + 1]
        taps = self.filter.weight[:, :, N_TAPS // 2 :, 0][..., : near.shape[1]]
        return self._add(x[:1], row @ v + taps @ near)[0], row[:, 0]


class Ppeg(nn.Module):
    """x plus its depthwise 7x7, 5x5 and 3x3 convolutions, on tiles laid out as a square."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide, self.middle, self.narrow = (
            nn.Conv2d(width, width, size, padding=size // 2, groups=width) for size in (7, 5, 3)
        )

    def forward(self, x: Float[Tensor, "tile width"]) -> Float[Tensor, "tile width"]:
        side = math.isqrt(len(x))
        # Convolution is linear, so one summed kernel does the work of three.
        kernel = self.wide.weight + F.pad(self.middle.weight, [1] * 4)
        kernel = kernel + F.pad(self.narrow.weight, [2] * 4)
        bias = torch.stack([conv.get_parameter("bias") for conv in self.children()]).sum(0)
        square = x.view(1, side, side, -1).permute(0, 3, 1, 2)
        filtered = F.conv2d(square, kernel, bias, padding=3, groups=x.shape[1])
        return x + filtered.permute(0, 2, 3, 1).reshape(x.shape)
