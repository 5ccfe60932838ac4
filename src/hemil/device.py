"""The device that tensors go to, and what it can do.

A workflow job sees only the GPUs that it has claimed, so the first visible one is always right.
"""

import gc
import logging
import os
import platform
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from hemil import hardware
from hemil.errors import HemilError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)
T = TypeVar("T")

# Beside torch's own allocator, the driver, cuBLAS and cuDNN can each be the one that finds no room.
_NO_ROOM = re.compile(r"(CUDA|HIP)( error:)? out of memory|_STATUS_ALLOC_FAILED|ALLOCATION_FAILED")


class UnusableGpu(HemilError):
    """There is a GPU, and the installed torch cannot compute on it."""

    def __init__(self, cause: str) -> None:
        import torch

        cards = hardware.visible_cards()
        names = ", ".join(sorted({card.name for card in cards if card.name})) or "the GPU"
        super().__init__(
            f"torch {torch.__version__} cannot use {names}: {cause}.\n"
            f"{_remedy(cards, torch.__version__)}\n"
            "For the CPU instead, give a run `--resources gpu=0`, or set CUDA_VISIBLE_DEVICES=''."
        )


def _remedy(cards: list[hardware.Card], installed: str) -> str:
    build = hardware.suitable_build(cards) if cards else hardware.WIDEST_BUILD
    if build is None:
        return "No build of this torch suits both the card and its driver. Update the driver."
    if installed.endswith(f"+{build}") or (cards and not cards[0].is_amd and not cards[0].driver):
        return "See whether `nvidia-smi` or `rocm-smi` works here."
    if "APPTAINER_CONTAINER" in os.environ:
        command = f"apptainer build --build-arg TORCH={build} hemil.sif envs/hemil.def"
    else:
        versions = {name: hardware.installed_version(name) for name in ("torch", "torchvision")}
        command = shlex.join(
            [sys.executable, "-m", "pip", *hardware.pip_arguments(build, versions)]
        )
    return f"This installs the build that suits it:\n\n    {command}\n"


def _why_unavailable(card: hardware.Card, complaints: list[str]) -> str:
    import torch

    if card.is_amd and torch.version.hip:
        return "ROCm finds no device; you must be in the `render` group to open /dev/kfd"
    if card.is_amd or not torch.version.cuda:
        return f"this build has no {'ROCm' if card.is_amd else 'CUDA'} support"
    if card.driver is None:
        return (
            "`nvidia-smi` gets no answer from the driver. Mend that first; "
            "a container needs Apptainer's `--nv`"
        )
    needed = hardware.OLDEST_DRIVERS.get(torch.version.cuda.partition(".")[0], 0)
    if card.driver < needed:
        return (
            f"the driver, {int(card.driver)}, is too old for CUDA {torch.version.cuda}, "
            f"which needs {needed}"
        )
    return complaints[0] if complaints else "CUDA finds no device; check CUDA_VISIBLE_DEVICES"


def _has_kernels(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Machine code (`sm_`) runs on later cards of its generation, and PTX on all later cards."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    return not built or any(
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread for a while."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def fp32_forced() -> bool:
    """Embedding on a CPU asks this without torch, so this module imports torch only on use."""
    return os.environ.get("HEMIL_FP32") == "1"


def pick_device() -> "torch.device":
    """Return the GPU unless there is none or it is hidden. Never fall back to the CPU unasked."""
    import torch

    if hardware.listed_gpus() == []:
        return torch.device("cpu")
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            if cards := hardware.visible_cards():
                raise UnusableGpu(_why_unavailable(cards[0], [str(c.message) for c in complaints]))
            return torch.device("cpu")
        for number in range(0 if torch.version.hip else torch.cuda.device_count()):
            major, minor = torch.cuda.get_device_capability(number)
            if not _has_kernels((major, minor), torch.cuda.get_arch_list()):
                raise UnusableGpu(f"it has no kernels for compute capability {major}.{minor}")
    # Otherwise cuDNN rounds what we ask for in float32 to ten bits.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


def try_gpus() -> None:
    """Compute on every visible GPU, since a build can list a card on which it does not run."""
    import torch

    for number in range(torch.cuda.device_count() if pick_device().type == "cuda" else 0):
        try:
            ones = torch.ones(8, 8, device=torch.device("cuda", number))
            (ones @ ones).cpu()
        except RuntimeError as error:
            if not (is_out_of_memory(error) or "busy or unavailable" in str(error)):
                raise UnusableGpu(str(error).splitlines()[0]) from error
            raise HemilError(
                f"GPU {number} is full of other programs' work. Wait for them, or name other "
                "GPUs in CUDA_VISIBLE_DEVICES."
            ) from error


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a GPU had no room."""
    return type(error).__name__ == "OutOfMemoryError" or bool(_NO_ROOM.search(str(error)))


def halving(work: Callable[[int], T], size: int, least: int = 1) -> tuple[T, int]:
    """Return `work(size)` and the size, which is halved for as long as the GPU has no room.

    `work` must be able to start over. With no room for `least` either, its error is raised.
    """
    while True:
        try:
            return work(size), size
        except RuntimeError as error:
            if size <= least or not is_out_of_memory(error):
                raise
        # Only here has the traceback let go of the failed try's tensors.
        free_gpu_memory()
        size = max(least, size // 2)
        logger.info(f"The GPU is out of memory. Going on with {size} at a time.")


def free_gpu_memory() -> None:
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def fast_dtype(device: "torch.device") -> "torch.dtype":
    """Return bfloat16 where the hardware has it and `HEMIL_FP32=1` does not forbid it."""
    import torch

    if fp32_forced():
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32
