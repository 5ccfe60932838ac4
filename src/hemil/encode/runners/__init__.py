"""The runtimes that embed batches of tiles, and the choice between them."""

from pathlib import Path
from typing import Protocol

from hemil.device import fp32_forced, pick_device
from hemil.encode.spec import Features, Spec, Tiles
from hemil.hardware import listed_gpus, visible_cards

# NVIDIA's driver, the same under WSL, and AMD's.
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


class Runner(Protocol):
    """Embeds batches. `n_streams` threads may call it at once."""

    on_gpu: bool
    n_streams: int
    description: str

    def batch_size(self, side_px: int) -> int:
        """The most tiles of this side that one call takes."""

    def __call__(self, tiles: Tiles) -> Features:
        """Embed tiles that `Spec.prepare` has brought to the network's size."""


def has_gpu() -> bool:
    # Importing torch to ask takes seconds, which a machine with no driver is spared.
    if listed_gpus() == []:
        return False
    may_have = any(Path(driver).exists() for driver in _GPU_DRIVERS) or visible_cards()
    return bool(may_have) and pick_device().type == "cuda"


def load_runner(folder: Path, spec: Spec, threads: int, keep_precision: bool) -> Runner:
    """int8 runs on the CPU, even beside a GPU: floats can move a probability by 0.03.

    `HEMIL_FP32` overrides it, unless it is to be kept.
    """
    is_kept = spec.precision == "int8" and (keep_precision or not fp32_forced())
    precision = "fp32" if fp32_forced() and not is_kept else spec.precision
    if is_kept or ((spec.library == "resnet" or spec.is_plain_vit) and not has_gpu()):
        from hemil.encode.runners.openvino import fastest_runner

        return fastest_runner(folder, spec, threads, precision)
    from hemil.encode.runners.torch import TorchRunner

    return TorchRunner(folder, spec, threads)
