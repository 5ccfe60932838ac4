"""Networks from timm."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from hemil.config.recipes import Pooling, Recipe
from hemil.encode.libraries.common import load_weights, pool_tokens, save_weights
from hemil.encode.spec import Spec
from hemil.errors import HemilError

# The keys of timm's `pretrained_cfg` that shape a network, as against saying where weights are.
_SHAPING = ("input_size", "fixed_input_size", "num_classes")


class Pooled(nn.Module):
    def __init__(self, model: Any, pooling: Pooling, blocks: Sequence[int] = ()) -> None:
        super().__init__()
        self.model, self.pooling, self.blocks = model, pooling, blocks

    def forward(self, images: Tensor) -> Tensor:
        if self.blocks:
            outputs = self.model.forward_intermediates(
                images,
                [block - 1 for block in self.blocks],
                return_prefix_tokens=True,
                norm=True,
                output_fmt="NLC",
                intermediates_only=True,
            )
            pooling = "cls" if self.pooling == "own" else self.pooling
            pooled = [
                pool_tokens(torch.cat([prefix, patches], dim=1), prefix.shape[1], pooling)
                for patches, prefix in outputs
            ]
            return torch.cat(pooled, dim=1)
        if self.pooling == "own":
            return self.model(images)
        tokens = self.model.forward_features(images)
        return pool_tokens(tokens, getattr(self.model, "num_prefix_tokens", 0), self.pooling)


def _create(name: str, arguments: dict[str, Any], **options: Any) -> Any:
    if "mlp_layer" in arguments:
        arguments = {**arguments, "mlp_layer": getattr(timm.layers, arguments["mlp_layer"])}
    model: Any = timm.create_model(name, **arguments, **options)
    # Asking for no classes at once would make timm overlook weights that do not fit.
    model.reset_classifier(0)
    return model


def fetch(
    location: str | Path, config: dict[str, Any], recipe: Recipe
) -> tuple[nn.Module, dict[str, Any]]:
    if isinstance(location, Path):
        name = f"local-dir:{location}"
    else:
        name = f"hf-hub:{location}" if config else location
    model = _create(name, recipe.arguments, pretrained=True)
    data = timm.data.resolve_model_data_config(model)
    channels, height, width = data["input_size"]
    if channels != 3 or height != width:
        raise HemilError(f"it takes {channels} x {height} x {width} images, not square RGB tiles")
    pretrained = model.pretrained_cfg
    arguments = {**(config.get("model_args") or {}), **recipe.arguments}
    if recipe.blocks:
        arguments["depth"] = max(recipe.blocks)
        del model.blocks[arguments["depth"] :]
    return Pooled(model, recipe.pooling, recipe.blocks), {
        "blocks": recipe.blocks,
        "mean": data["mean"],
        "std": data["std"],
        "input_px": width,
        "resize_px": int(width / data["crop_pct"]),
        "interpolation": data["interpolation"],
        "architecture": {
            "name": config.get("architecture", name),
            "arguments": arguments,
            "pretrained_cfg": {key: pretrained[key] for key in _SHAPING if key in pretrained},
        },
    }


def build(folder: Path, spec: Spec) -> nn.Module:
    name = spec.architecture["name"]
    if ":" in name or not timm.is_model(name):
        raise HemilError(f"timm {timm.__version__} has no '{name}', which {folder} holds. Upgrade.")
    # Drawing a billion random weights takes longer than loading them. Only plain ViTs are
    # known to hold nothing but their saved weights.
    plain = timm.models.is_model_in_modules(name, ["vision_transformer"])
    with torch.device("meta") if plain else nullcontext():
        model = _create(
            name,
            spec.architecture["arguments"],
            pretrained_cfg=dict(spec.architecture["pretrained_cfg"]),
        )
    load_weights(model, folder)
    return Pooled(model, spec.pooling, spec.blocks)


def save(module: Pooled, folder: Path) -> None:
    save_weights(module.model, folder)
