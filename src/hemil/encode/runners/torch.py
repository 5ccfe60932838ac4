"""Any network on a GPU, and all but the ResNet50 on a CPU."""

import logging
import threading
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from hemil.device import fast_dtype, pick_device
from hemil.encode.network import Network, load_network
from hemil.encode.probe import agreement, probe_tiles
from hemil.encode.runners import Features, cpu_batch_size
from hemil.encode.spec import Tiles

logger = logging.getLogger(__name__)

# Half the error that is promised, since real tiles vary more than the probe's two.
PROBE_COSINE = 0.9995
GPU_STREAMS = 2
GPU_MAX_BATCH = 256
# Short batches are padded to a multiple of this, because cuDNN plans anew for each shape.
GPU_BATCH_STEP = 64
# Of a device's memory, for one job: a second job fits beside it, and so do both contexts.
GPU_SHARE = 0.35


def _fold_batch_norms(network: Network, images: Tensor) -> None:
    """Fold each batch norm into the convolution whose output it takes."""
    last: list[tuple[str, Tensor]] = []
    pairs: dict[str, str] = {}
    names = {module: name for name, module in network.named_modules()}

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            last[:] = [(names[module], output)]
        elif last and inputs[0] is last[0][1] and module.running_mean is not None:
            pairs[last[0][0]] = names[module]

    kinds = (nn.Conv2d, nn.BatchNorm2d)
    if not any(type(module) is nn.BatchNorm2d for module in names):
        return
    hooks = [module.register_forward_hook(note) for module in names if type(module) in kinds]
    network(images)
    for hook in hooks:
        hook.remove()
    for conv, norm in pairs.items():
        folded = fuse_conv_bn_eval(network.get_submodule(conv), network.get_submodule(norm))  # type: ignore[type-var, arg-type]
        network.set_submodule(conv, folded)
        network.set_submodule(norm, nn.Identity())


def _cast_products(network: Network, dtype: torch.dtype) -> None:
    """Cast once the weights that autocast would cast for each batch. Norms stay in fp32."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        elif isinstance(module, nn.Linear):
            module.to(dtype)


class TorchRunner:
    """Folded batch norm, channels-last and bf16, as far as they leave the features alone."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._device = pick_device()
        self.on_gpu = self._device.type == "cuda"
        self.n_streams = GPU_STREAMS if self.on_gpu else threads
        self._local = threading.local()
        self._dtype = fast_dtype(self._device)
        with torch.no_grad():
            self._network = load_network(folder).to(self._device)
            probe = probe_tiles(self._network.spec).to(self._device)
            images = self._network.normalise(probe)
            reference = self._network(images)
            _fold_batch_norms(self._network, images[:1])
            _cast_products(self._network, self._dtype)
            cosine = agreement(self._forward(probe), reference)
            if not cosine >= PROBE_COSINE:
                logger.info(f"The fast form has a cosine of only {cosine:.4f}; using plain fp32.")
                self._dtype = torch.float32
                self._network = load_network(folder).to(self._device)
        if self.on_gpu:
            self._bytes_per_pixel, self._budget = self._measure_memory(probe)
        self.description = f"torch on {self._device} in {str(self._dtype).removeprefix('torch.')}"

    @torch.inference_mode()
    def _forward(self, tiles: Tensor) -> Tensor:
        images = self._network.normalise(tiles)
        with torch.autocast(self._device.type, torch.bfloat16, self._dtype == torch.bfloat16):
            return self._network(images).float()

    def _measure_memory(self, probe: Tensor) -> tuple[float, float]:
        """Return the peak memory that a pixel needs, and what each stream may use."""
        tiles = probe.repeat(8, 1, 1, 1)
        weights = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        self._forward(tiles)
        per_pixel = (torch.cuda.max_memory_allocated() - weights) / tiles[..., 0].numel()
        torch.cuda.empty_cache()
        # The device's total, not what is free now, so that a neighbour changes no result.
        total = torch.cuda.get_device_properties(self._device).total_memory
        return per_pixel, (GPU_SHARE * total - weights) / GPU_STREAMS

    def batch_size(self, side_px: int) -> int:
        side_px = self._network.spec.input_px or side_px
        if not self.on_gpu:
            return cpu_batch_size(side_px)
        fitting = max(1, int(self._budget / (self._bytes_per_pixel * side_px**2)))
        return min(GPU_MAX_BATCH, 2 ** (fitting.bit_length() - 1))

    def __call__(self, tiles: Tiles) -> Features:
        if not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream() if self.on_gpu else None
            torch.set_num_threads(1)
        n_tiles = n_rows = len(tiles)
        if self.on_gpu:
            n_rows += -n_tiles % min(GPU_BATCH_STEP, self.batch_size(max(tiles.shape[1:3])))
        # Torch keeps pinned blocks for reuse, and holds each until its copy is done.
        batch = torch.empty(n_rows, *tiles.shape[1:], dtype=torch.uint8, pin_memory=self.on_gpu)
        np.copyto(batch.numpy()[:n_tiles], tiles)
        batch[n_tiles:] = 255
        with torch.cuda.stream(self._local.stream):
            features = self._forward(batch.to(self._device, non_blocking=True))
            return features[:n_tiles].cpu().numpy()
