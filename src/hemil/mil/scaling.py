"""Feature scaling, fitted on a fold's training slides."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class Scaler:
    """x -> (x - centre) * scale."""

    centre: Float[Tensor, " feature"]
    scale: Float[Tensor, " feature"]

    @property
    def n_outputs(self) -> int:
        return self.scale.shape[-1]

    def __call__(self, x: Float[Tensor, "tile feature"]) -> Float[Tensor, "tile output"]:
        x = x - self.centre
        return x.mul_(self.scale) if self.scale.ndim == 1 else x @ self.scale


def fit_scaler(method: str, sample: Float[Tensor, "tile feature"]) -> Scaler:
    if method == "raw":
        return Scaler(torch.zeros(sample.shape[1]), torch.ones(sample.shape[1]))
    spread, centre = torch.std_mean(sample, 0, correction=0)
    # A feature that barely moved in training must not explode when a new slide moves it.
    floor = 0.1 * spread[spread > 0].median().nan_to_num(1.0)
    return Scaler(centre, 1 / spread.clamp(min=floor))
