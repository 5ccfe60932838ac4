"""Networks from timm."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from hemil.config.recipes import Pooling, Recipe
from hemil.encode.libraries.common import check_patches, load_weights, pool_tokens, save_weights
from hemil.encode.spec import Spec
from hemil.errors import HemilError

# The keys of timm's `pretrained_cfg` that shape a network, as against saying where weights are.
_SHAPING = ("input_size", "fixed_input_size", "num_classes")


def _merge_tokens(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Average a square of patch tokens two by two each way. An odd edge is averaged in pairs."""
    first, patches = inputs[0][:, :1], inputs[0][:, 1:]
    maps = patches.mT.unflatten(2, (math.isqrt(patches.shape[1]), -1))
    merged = nn.functional.avg_pool2d(maps, 2, ceil_mode=True)
    return torch.cat([first, merged.flatten(2).mT], dim=1)


class Pooled(nn.Module):
    def __init__(
        self,
        model: Any,
        pooling: Pooling,
        blocks: Sequence[int] = (),
        merge_after: int | None = None,
    ) -> None:
        super().__init__()
        self.model, self.pooling, self.blocks = model, pooling, blocks
        if merge_after and merge_after < max(blocks):
            model.blocks[merge_after].register_forward_pre_hook(_merge_tokens)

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


def _has_fixed_size(architecture: str) -> bool:
    described = timm.models.get_pretrained_cfg(architecture)
    return bool(described and described.fixed_input_size)


def _source(folder: Path, config: dict[str, Any], name: str) -> tuple[str, dict[str, Any]]:
    """Return the name and options that make timm read a folder, and so not the network."""
    if config:
        return f"local-dir:{folder}", {}
    (weights,) = folder.iterdir()
    return name, {"pretrained_cfg_overlay": {"file": str(weights), "custom_load": False}}


def fetch(
    folder: Path, config: dict[str, Any], recipe: Recipe, name: str, input_px: int | None
) -> tuple[nn.Module, dict[str, Any]]:
    architecture = config.get("architecture", name)
    arguments = {**(config.get("model_args") or {}), **recipe.arguments}
    changes = dict(recipe.arguments)
    if input_px and not arguments.get("dynamic_img_size") and _has_fixed_size(architecture):
        arguments["img_size"] = changes["img_size"] = input_px
    source, options = _source(folder, config, name)
    model = _create(source, changes, pretrained=True, **options)
    check_patches(input_px, getattr(getattr(model, "patch_embed", None), "patch_size", 1))
    data = timm.data.resolve_model_data_config(model)
    channels, height, width = data["input_size"]
    if channels != 3 or height != width:
        raise HemilError(f"it takes {channels} x {height} x {width} images, not square RGB tiles")
    pretrained = model.pretrained_cfg
    if recipe.blocks:
        arguments["depth"] = max(recipe.blocks)
        del model.blocks[arguments["depth"] :]
    return Pooled(model, recipe.pooling, recipe.blocks, recipe.inputs.get("merge_after")), {
        "blocks": recipe.blocks,
        "mean": data["mean"],
        "std": data["std"],
        "input_px": width,
        "resize_px": int(width / data["crop_pct"]),
        "interpolation": data["interpolation"],
        "architecture": {
            "name": architecture,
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
            pretrained=False,  # So that the stored arguments cannot ask for a download.
            pretrained_cfg=dict(spec.architecture["pretrained_cfg"]),
        )
    if spec.blocks:
        del model.blocks[max(spec.blocks) :]
    load_weights(model, folder, is_cut=bool(spec.blocks))
    return Pooled(model, spec.pooling, spec.blocks, spec.merge_after)


def save(module: Pooled, folder: Path) -> None:
    save_weights(module.model, folder)
