"""What the libraries share: weight files, and pooling a transformer's tokens."""

from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from hemil.config.recipes import Pooling
from hemil.encode.spec import WEIGHTS_FILE, damaged
from hemil.errors import HemilError


def save_weights(module: nn.Module, folder: Path) -> None:
    # Cloned, because safetensors refuses tensors that share memory.
    weights = {
        key: value.cpu().clone(memory_format=torch.contiguous_format)
        for key, value in module.state_dict().items()
    }
    save_file(weights, folder / WEIGHTS_FILE)


def load_weights(module: nn.Module, folder: Path, is_cut: bool = False) -> None:
    """`is_cut` says that the module may lack some of the stored blocks."""
    weights = load_file(folder / WEIGHTS_FILE)
    if is_cut:
        weights = {key: weights[key] for key in module.state_dict() if key in weights}
    try:
        module.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise damaged(folder, f"its weights do not fit: {str(error)[:300]}") from None


def check_patches(input_px: int | None, patch_px: Any) -> None:
    """Refuse a size at which a transformer would drop the last rows and columns of pixels."""
    patch_px = patch_px[0] if isinstance(patch_px, list | tuple) else patch_px
    if input_px and input_px % patch_px:
        raise HemilError(f"`input_px` is {input_px}, and must be a multiple of {patch_px}")


def pool_tokens(
    tokens: Float[Tensor, "tile token width"], n_prefix: int, pooling: Pooling
) -> Float[Tensor, "tile feature"]:
    """Pool tokens of which the first `n_prefix` (class, registers) stand for no image patch."""
    if tokens.ndim != 3 or (n_prefix == 0 and pooling != "mean"):
        raise HemilError(f"it has no tokens to pool as '{pooling}'. Try another `pooling`")
    parts = {"cls": tokens[:, 0].float(), "mean": tokens[:, n_prefix:].float().mean(dim=1)}
    return torch.cat([parts[name] for name in pooling.split("+")], dim=1)
