"""The device that tensors go to, and what it can do.

A workflow job sees only the GPUs that it has claimed, so the first visible one is always right.
"""

import os
import platform
import re
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()


def fp32_forced() -> bool:
    """Embedding on a CPU asks this without torch, so this module imports torch only on use."""
    return os.environ.get("HEMIL_FP32") == "1"


def pick_device() -> "torch.device":
    import torch

    if not torch.cuda.is_available():
        return torch.device("cpu")
    # Otherwise cuDNN rounds what we ask for in float32 to ten bits.
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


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
