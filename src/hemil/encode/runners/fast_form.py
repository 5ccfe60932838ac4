"""Turns a network into a faster one with the same features, as far as that can be done."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from hemil.device import is_out_of_memory
from hemil.encode.network import Network
from hemil.encode.probe import keeps_features

logger = logging.getLogger(__name__)


@torch.inference_mode()
def run(network: Network, dtype: torch.dtype, tiles: Tensor) -> Tensor:
    """Return the fp32 features of uint8 tiles, with products computed in `dtype`."""
    images = network.normalise(tiles)
    if dtype == torch.float32:
        return network(images)
    with torch.autocast(tiles.device.type, dtype):
        return network(images).float()


@torch.no_grad()
def fastest_form(
    load: Callable[[], Network], dtypes: Sequence[torch.dtype], probe: Tensor
) -> tuple[Network, torch.dtype]:
    """Return the network in the first of `dtypes` that keeps the features of `probe`."""
    reference = None
    for dtype in dtypes:
        network = load()
        if reference is None:
            reference = run(network, torch.float32, probe).cpu().numpy()
        _fold_batch_norms(network, probe[:1])
        _cast_products(network, dtype)
        try:
            features = run(network, dtype, probe).cpu().numpy()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            logger.info(f"This network has no fast form in {dtype}: {error}")
        else:
            if keeps_features(dtype, features, reference):
                return network, dtype
        del network
    return load(), torch.float32


def _fold_batch_norms(network: Network, tiles: Tensor) -> None:
    """Fold each batch norm into the convolution whose output it takes."""
    names = {module: name for name, module in network.named_modules()}
    if not any(type(module) is nn.BatchNorm2d for module in names):
        return
    last: list[Any] = [None, None]
    pairs: dict[Any, Any] = {}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            last[:] = module, output
        elif inputs[0] is last[1] and module.running_mean is not None:
            pairs[last[0]] = module

    kinds = (nn.Conv2d, nn.BatchNorm2d)
    hooks = [module.register_forward_hook(note) for module in names if type(module) in kinds]
    run(network, torch.float32, tiles)
    for hook in hooks:
        hook.remove()
    for conv, norm in pairs.items():
        network.set_submodule(names[conv], fuse_conv_bn_eval(conv, norm))
        network.set_submodule(names[norm], nn.Identity())


def _cast_products(network: Network, dtype: torch.dtype) -> None:
    """Cast once the weights that autocast would cast for each batch. Norms stay in fp32."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)
        if isinstance(module, nn.Conv2d) and module.in_channels == 3:
            # Rounding the pixels would cost more accuracy than all later rounding together.
            _keep_in_fp32(module, dtype)
        elif isinstance(module, nn.Conv2d | nn.Linear):
            module.to(dtype)


def _keep_in_fp32(conv: Any, dtype: torch.dtype) -> None:
    plain = conv.forward

    def forward(images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return plain(images.float()).to(dtype)

    conv.forward = forward
