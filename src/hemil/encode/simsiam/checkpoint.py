"""A model and its optimiser in one safetensors file, with a checksum."""

import logging
import zlib
from collections import defaultdict
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from hemil.store import atomic

logger = logging.getLogger(__name__)


def _checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].numpy().data, zlib.crc32(key.encode(), checksum))
    return checksum


def save_checkpoint(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer, progress: dict[str, Tensor]
) -> None:
    groups = {"model": model.state_dict(), "progress": progress, **optimiser.state_dict()["state"]}
    tensors = {
        f"{group}/{name}": value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for group, members in groups.items()
        for name, value in members.items()
    }
    with atomic(path) as partial:
        save_file({**tensors, "checksum": torch.tensor(_checksum(tensors))}, partial)


def load_checkpoint(
    path: Path, model: nn.Module, optimiser: torch.optim.Optimizer
) -> dict[str, Tensor] | None:
    """Restore both and return the saved `progress`; `None` if there is no sound checkpoint."""
    if not path.is_file():
        return None
    try:
        tensors = load_file(path)
    except SafetensorError:
        tensors = {}
    if int(tensors.pop("checksum", -1)) != _checksum(tensors):
        logger.warning(f"The checkpoint {path} is damaged, so pretraining starts again.")
        return None
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in tensors.items():
        group, _, name = key.partition("/")
        groups[group][name] = value
    model.load_state_dict(groups.pop("model"))
    progress = groups.pop("progress")
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    # Fused Adam walks raw memory, so its moments must be laid out as their weights are.
    state = {
        int(number): {
            name: torch.empty_like(weights[int(number)]).copy_(value)
            if value.ndim
            else value.clone()
            for name, value in members.items()
        }
        for number, members in groups.items()
    }
    optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    return progress
