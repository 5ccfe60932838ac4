"""Any network on a GPU, and all but the ResNet50 on a CPU."""

import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hemil.device import fast_dtype, fp32_forced, halving, pick_device
from hemil.encode.network import load_network
from hemil.encode.probe import probe_tiles
from hemil.encode.runners.fast_form import fastest_form, run
from hemil.encode.spec import Features, Spec, Tiles

# Torch lays the weights out anew for each batch, which a few tiles must share.
CPU_BATCH_PIXELS = 4 * 256**2
# One stream copies its batch while the other computes.
GPU_STREAMS = 2
GPU_MAX_BATCH = 256
# Bounds the host's memory when tiles are large.
GPU_MAX_PIXELS = 256 * 256**2
# Short batches are padded to a multiple of this, because cuDNN plans anew for each shape.
GPU_BATCH_STEP = 64
# Of a device's memory, for one job: a second job fits beside it, and so do both contexts.
GPU_SHARE = 0.35


def _dtypes(device: torch.device, spec: Spec) -> list[torch.dtype]:
    """The types that are worth trying, best first."""
    if spec.precision == "fp32":
        return [torch.float32]
    dtypes = [torch.bfloat16] if fast_dtype(device) == torch.bfloat16 else []
    if device.type == "cuda" and not fp32_forced():
        dtypes.append(torch.float16)  # Finer than bf16, but it can overflow.
    return [*dtypes, torch.float32]


class TorchRunner:
    """One stream a core on a CPU; pinned bytes and large batches on a GPU."""

    def __init__(self, folder: Path, spec: Spec, threads: int) -> None:
        device = self._device = pick_device()
        self.on_gpu = device.type == "cuda"
        self.n_streams = GPU_STREAMS if self.on_gpu else threads
        self._local = threading.local()
        self._turns = threading.Lock()  # For when there is room for one tile, but not one a stream.
        probe = torch.from_numpy(probe_tiles(spec)).to(device)
        self._network, self._dtype = fastest_form(
            lambda: load_network(folder, spec).to(device), _dtypes(device, spec), probe
        )
        self._batch_pixels = self._gpu_batch_pixels(probe) if self.on_gpu else CPU_BATCH_PIXELS
        self.description = f"torch on {device} in {str(self._dtype).removeprefix('torch.')}"

    def _gpu_batch_pixels(self, probe: Tensor) -> int:
        """Return how many pixels a stream's part of the memory holds, from a trial run."""
        weights = torch.cuda.memory_allocated()

        def pixel_cost(n_copies: int) -> float:
            tiles = probe.repeat(n_copies, 1, 1, 1)
            torch.cuda.reset_peak_memory_stats()
            run(self._network, self._dtype, tiles)
            return (torch.cuda.max_memory_allocated() - weights) / tiles[..., 0].numel()

        per_pixel, _ = halving(pixel_cost, 8)
        torch.cuda.empty_cache()
        # The device's total, not what is free now, so that a neighbour changes no result.
        total = torch.cuda.get_device_properties(self._device).total_memory
        # Weights that overrun the share still get batches worth sending.
        room = max(GPU_SHARE * total - weights, GPU_SHARE * total / 4)
        return min(GPU_MAX_PIXELS, int(room / GPU_STREAMS / per_pixel))

    def batch_size(self, side_px: int) -> int:
        fitting = max(1, self._batch_pixels // side_px**2)
        return min(GPU_MAX_BATCH, 2 ** (fitting.bit_length() - 1))

    def __call__(self, tiles: Tiles) -> Features:
        """Embed the tiles, in smaller batches from now on if the GPU has no room for them."""
        side_px = tiles.shape[1]

        def embed(size: int) -> Features:
            with self._turns if size == 1 and self.on_gpu else nullcontext():
                starts = range(0, len(tiles), size)
                return np.concatenate([self._embed(tiles[i : i + size], size) for i in starts])

        wanted = self.batch_size(side_px)
        features, size = halving(embed, wanted)
        if size < wanted:
            self._batch_pixels = min(self._batch_pixels, size * side_px**2)
        return features

    def _embed(self, tiles: Tiles, batch_size: int) -> Features:
        if not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream() if self.on_gpu else None
            torch.set_num_threads(1)
        n_tiles = n_rows = len(tiles)
        if self.on_gpu:
            n_rows += -n_tiles % min(GPU_BATCH_STEP, batch_size)
        # Torch keeps pinned blocks for reuse, and holds each until its copy is done.
        batch = torch.empty(n_rows, *tiles.shape[1:], dtype=torch.uint8, pin_memory=self.on_gpu)
        np.copyto(batch.numpy()[:n_tiles], tiles)
        batch[n_tiles:] = 255
        with torch.cuda.stream(self._local.stream):
            features = run(self._network, self._dtype, batch.to(self._device, non_blocking=True))
            return features[:n_tiles].cpu().numpy()
