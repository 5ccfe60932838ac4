"""Named groups of tensors in one safetensors file."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from hemil.errors import HemilError
from hemil.store import atomic


def write_tensors(path: Path, groups: Mapping[str, Mapping[str, Tensor | np.ndarray]]) -> None:
    tensors = {
        f"{group}/{name}": torch.as_tensor(tensor).detach().cpu().contiguous().clone()
        for group, members in groups.items()
        for name, tensor in members.items()
    }
    with atomic(path) as partial:
        partial.write_bytes(save(tensors))


def read_tensors(path: Path) -> dict[str, dict[str, Tensor]]:
    try:
        tensors = load(path.read_bytes())
    except (SafetensorError, FileNotFoundError) as error:
        raise HemilError(
            f"{path} is missing or damaged ({error}). Copy or train it again."
        ) from None
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = tensor
    return groups
