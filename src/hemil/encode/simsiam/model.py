"""SimSiam: Chen and He (2021), Exploring Simple Siamese Representation Learning."""

from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from hemil.encode.network import Network
from hemil.encode.simsiam.staining import Images

Vectors = Float[Tensor, "tile width"]


def _layers(widths: list[int]) -> list[nn.Module]:
    return [
        layer
        for n_in, n_out in pairwise(widths)
        for layer in (nn.Linear(n_in, n_out, bias=False), nn.BatchNorm1d(n_out), nn.ReLU())
    ]


def _cosine(a: Vectors, b: Vectors) -> Tensor:
    return functional.cosine_similarity(a.float(), b.float()).mean()


def _standardise(features: Vectors) -> Vectors:
    return functional.batch_norm(features.float(), None, None, training=True, eps=1e-6)


def spread(z: Vectors) -> Tensor:
    """The collapse indicator: near 1 when outputs fill the sphere, 0 when all are the same."""
    unit = functional.normalize(z.detach().float(), dim=1)
    return unit.std(dim=0, correction=0).mean() * z.shape[1] ** 0.5


class SimSiam(nn.Module):
    """z = projector(encoder(x)), p = predictor(z), loss = -mean cos(p, the other view's z)."""

    def __init__(self, encoder: Network, width: int, n_hidden: int) -> None:
        super().__init__()
        n_features = encoder.spec.width
        hidden = min(n_features, width)
        self.encoder = encoder
        self.projector = nn.Sequential(
            *_layers([n_features, *[hidden] * n_hidden]),
            nn.Linear(hidden, width, bias=False),
            nn.BatchNorm1d(width, affine=False),
        )
        self.predictor = nn.Sequential(*_layers([width, width // 4]), nn.Linear(width // 4, width))

    def forward(
        self, x1: Images, x2: Images, anchors: Vectors | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the loss, the views' drift from the tiles' `anchors`, and the spread."""
        f1, f2 = self.encoder(x1), self.encoder(x2)
        z1, z2 = self.projector(f1), self.projector(f2)
        p1, p2 = self.predictor(z1), self.predictor(z2)
        loss = -(_cosine(p1, z2.detach()) + _cosine(p2, z1.detach())) / 2
        drift = torch.zeros_like(loss)
        if anchors is not None:
            # Standardised, or the few largest features would be all that is kept.
            target = _standardise(anchors)
            drift = 1 - (_cosine(_standardise(f1), target) + _cosine(_standardise(f2), target)) / 2
        return loss, drift, (spread(z1) + spread(z2)) / 2
