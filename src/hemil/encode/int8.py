"""Rounding a vision transformer's linear layers to int8, with no slide at hand.

- The residual stream is rotated (Ashkboos et al. 2024, QuaRot), so that a normalised token has no
  outlying channels and one range fits any tile. The other inputs are scaled token by token, so
  nothing is clipped on an unusual stain.
- Each weight's rounding error is passed on to those not yet rounded (Frantar et al. 2023, GPTQ),
  by the covariance of the layer's input on drawn tiles.
- A CPU without VNNI adds each two neighbouring products in 16 bits, which can overflow. Weights
  are chosen so that it never does, and so every CPU gives the same sums.

Fixed ranges and plain rounding, as is usual, moved features over twice as far.
"""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int8
from torch import Tensor

from hemil.encode.network import Network
from hemil.encode.probe import drawn_tissue

# Tiles at each side that the network may see.
N_TILES = {160: 32, 224: 16}
# The class token is one of hundreds, and half of the features.
CLASS_TOKEN_WEIGHT = 20
# A normalised, rotated token is nearly Gaussian.
NORMAL_RANGE = (-4.0, 4.0)
GELU_FLOOR = -0.17
# 255 times this fits 16 bits.
PAIR_LIMIT = 128
# Leaves room for the errors that are passed on.
PAIR_AIM = 124
DAMPING = 0.01
BLOCK = 32


class _Inputs:
    """The mean, covariance and highest values of what a layer is given."""

    def __init__(self) -> None:
        self.total: Any = 0
        self.sums: Any = 0
        self.products: Any = 0
        self.highest: Any = torch.zeros(())

    def add(self, x: Float[Tensor, "tile token width"]) -> None:
        weights = torch.ones(x.shape[:2])
        weights[:, 0] = CLASS_TOKEN_WEIGHT
        x, weights = x.flatten(0, 1), weights.flatten()
        self.total += weights.sum()
        self.sums += weights @ x
        self.products += (x.T * weights) @ x
        self.highest = self.highest.maximum(x.amax(0))

    def moments(self) -> tuple[Tensor, Tensor]:
        mean = self.sums / self.total
        return mean, self.products / self.total - mean.outer(mean)


def _rotation(width: int) -> Float[Tensor, "width width"]:
    """Return a random rotation about the vector of ones, which layer norm does not notice."""
    noise = torch.randn(2, width, width, generator=torch.Generator().manual_seed(0))
    noise[:, :, 0] = 1
    first, second = (q * r.diag().sign() for q, r in map(torch.linalg.qr, noise))
    return first @ second.T


def round_weights(
    weight: Float[Tensor, "output input"], covariance: Float[Tensor, "input input"]
) -> tuple[Int8[Tensor, "output input"], Float[Tensor, " output"]]:
    """Return whole numbers and each row's step. No two neighbours add up to over `PAIR_LIMIT`."""
    pairs = weight[:, ::2] + weight[:, 1::2]
    step = torch.cat([weight, pairs], dim=1).abs().amax(1).clamp(min=1e-12) / PAIR_AIM
    order = covariance.diag().argsort(descending=True, stable=True)
    damping = DAMPING * covariance.diag().mean().clamp(min=1e-6) * torch.eye(len(order))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(covariance[order][:, order] + damping))
    shares = torch.linalg.cholesky(inverse, upper=True)
    shares = (shares / shares.diag()[:, None]).numpy()
    wanted = (weight / step[:, None]).T[order].numpy()
    whole, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for start in range(0, len(order), BLOCK):
        block = slice(start, start + BLOCK)
        wanted[block] -= shares[:start, block].T @ errors[:start]
        for i, column in enumerate(order[block].tolist(), start):
            value, other = wanted[i] - shares[start:i, i] @ errors[start:i], whole[column ^ 1]
            limits = -PAIR_LIMIT - np.minimum(other, -1), PAIR_LIMIT - np.maximum(other, 1)
            whole[column] = value.round().clip(*limits)
            errors[i] = value - whole[column]
    return torch.from_numpy(whole.T).to(torch.int8), step


def _watch(network: Network, model: Any) -> dict[str, _Inputs]:
    """Return the inputs of each linear layer, on drawn tiles."""
    inputs: dict[str, _Inputs] = {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear):
            seen = inputs[name] = _Inputs()
            layer.register_forward_pre_hook(lambda _, given, seen=seen: seen.add(given[0]))
    for side, n_tiles in N_TILES.items():
        for tiles in torch.from_numpy(drawn_tissue(n_tiles, side, seed=side)).split(8):
            network(network.normalise(tiles))
    return inputs


@torch.no_grad()
def int8_weights(network: Network) -> dict[str, np.ndarray]:
    """Return the weights that `VitGraph` takes. The network is used up."""
    model: Any = network.body.model
    for block in model.blocks:
        for norm, layer in ((block.norm1, block.attn.qkv), (block.norm2, block.mlp.fc1)):
            layer.bias += layer.weight @ norm.bias
            layer.weight *= norm.weight
            norm.reset_parameters()
    rotation, patches = _rotation(model.embed_dim), model.patch_embed.proj
    weights = {
        "rotation": rotation,
        "cls_token": model.cls_token @ rotation,
        "pos_embed": model.pos_embed @ rotation,
        "patch_embed.proj.weight": torch.tensordot(rotation.T, patches.weight, 1),
        "patch_embed.proj.bias": patches.bias @ rotation,
        **model.norm.state_dict(prefix="norm."),
    }
    for name, seen in _watch(network, model).items():
        rounded = _rounded_layer(name, model.get_submodule(name), seen, rotation)
        weights |= {f"{name}.{key}": value for key, value in rounded.items()}
    return {name: np.ascontiguousarray(value.detach()) for name, value in weights.items()}


def _rounded_layer(name: str, layer: Any, seen: _Inputs, rotation: Tensor) -> dict[str, Tensor]:
    (mean, covariance), weight, bias = seen.moments(), layer.weight, layer.bias
    if name.endswith(("qkv", "fc1")):
        parts = {"range": torch.tensor(NORMAL_RANGE)}
        weight, mean = weight @ rotation, mean @ rotation
        covariance = rotation.T @ covariance @ rotation
    else:
        # Evening out the channels moves part of their range into the weights.
        if name.endswith("fc2"):
            low, origin = 0.0, torch.full_like(mean, GELU_FLOOR)
            scale = (seen.highest - GELU_FLOOR).clamp(min=1).sqrt()
        else:
            low, origin = -1.0, mean
            spread = covariance.diag().clamp(min=1e-8).sqrt()
            scale = (spread / weight.norm(dim=0).clamp(min=1e-6)).sqrt()
        parts = {"range": torch.tensor([low, 1]), "input.weight": 1 / scale}
        parts["input.bias"] = -origin / scale
        weight, bias = rotation.T @ (weight * scale), (bias + weight @ origin) @ rotation
        mean, covariance = (mean - origin) / scale, covariance / scale.outer(scale)
    whole, step = round_weights(weight, covariance)
    bias = bias + (weight - whole * step[:, None]) @ mean
    return parts | {"weight": whole, "step": step, "bias": bias}
