"""Networks from Hugging Face's transformers. Code that comes with a model is never run."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from hemil.config.recipes import Pooling, Recipe
from hemil.encode.libraries.common import check_patches, pool_tokens
from hemil.encode.spec import Spec, damaged
from hemil.errors import HemilError

try:
    import transformers
except ModuleNotFoundError:
    raise HemilError("This encoder needs transformers: `pip install transformers`.") from None

# Logs are files, and the weights that fail to load are checked here.
transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()

# Some networks take a size other than their own only when they are given this.
RESIZING = "interpolate_pos_encoding"


def _image_tower(model: Any) -> Any:
    """CLIP and its kin have a text tower too."""
    return getattr(model, "get_image_features", model.forward)


class Pooled(nn.Module):
    def __init__(self, model: Any, pooling: Pooling, is_resized: bool) -> None:
        super().__init__()
        self.model, self.pooling = model, pooling
        self.options = {RESIZING: True} if is_resized else {}

    def forward(self, images: Tensor) -> Tensor:
        output = _image_tower(self.model)(pixel_values=images, **self.options)
        pooled = output.get("pooler_output")
        if self.pooling == "own" and pooled is not None:
            return pooled.flatten(1)
        pooling = "cls" if self.pooling == "own" else self.pooling
        return pool_tokens(output.last_hidden_state, self.n_prefix, pooling)

    @property
    def n_prefix(self) -> int:
        """How many tokens stand before those of the patches."""
        names = ("cls_token", "class_embedding", "distillation_token", "register_tokens")
        return sum(
            weight.numel() // weight.shape[-1]
            for name, weight in self.model.named_parameters()
            if name.endswith(names)
        )


def _load(folder: Path, arguments: dict[str, Any], **options: Any) -> tuple[Any, set[str]]:
    """Return the model, and the names of the weights that its files lack."""
    model, report = transformers.AutoModel.from_pretrained(
        folder,
        local_files_only=True,
        trust_remote_code=False,
        dtype=torch.float32,
        output_loading_info=True,
        **arguments,
        **options,
    )
    return model, {key for key in report["missing_keys"] if not key.endswith("mask_token")}


def _inputs(folder: Path) -> dict[str, Any]:
    """Read the input's size and scaling off the model's own image processor."""
    processor = transformers.AutoImageProcessor.from_pretrained(
        folder, local_files_only=True, trust_remote_code=False
    )
    # Processors differ in which of their settings they heed, but black and white show the result.
    plain = [Image.fromarray(np.full((256, 256, 3), value, np.uint8)) for value in (0, 255)]
    images = processor(plain, return_tensors="pt")["pixel_values"].double()
    if images.ndim != 4 or images.shape[1] != 3 or images.shape[2] != images.shape[3]:
        raise HemilError("it does not take square RGB images")
    side = images.shape[-1]
    black, white = images[:, :, side // 2, side // 2]
    size = dict(processor.size)
    resize_px = size.get("shortest_edge") or size.get("height") or side
    # ConvNeXt's processors state the crop, and crop nothing from 384 px on.
    if getattr(processor, "crop_pct", None) and resize_px == side < 384:
        resize_px = int(side / processor.crop_pct)
    resample = getattr(processor.resample, "value", processor.resample)
    return {
        "mean": (-black / (white - black)).round(decimals=6).tolist(),
        "std": (1 / (white - black)).round(decimals=6).tolist(),
        "input_px": side,
        "resize_px": resize_px,
        "interpolation": resample
        if isinstance(resample, str)
        else Image.Resampling(resample).name.lower(),
    }


def fetch(
    folder: Path, config: dict[str, Any], recipe: Recipe, name: str, input_px: int | None
) -> tuple[nn.Module, dict[str, Any]]:
    inputs = recipe.inputs or _inputs(folder)
    options = {}
    if recipe.model_type:
        shape = {key: config[key] for key in config.keys() - {"model_type", "auto_map"}}
        options["config"] = transformers.AutoConfig.for_model(recipe.model_type, **shape)
    arguments: dict[str, Any] = {}
    model, missing = _load(folder, arguments, **options)
    # ViTs add a pooling layer with random weights if their files hold none.
    optional = "add_pooling_layer" in inspect.signature(type(model).__init__).parameters
    if optional and any(key.startswith("pooler.") for key in missing):
        arguments = {"add_pooling_layer": False}
        model, missing = _load(folder, arguments, **options)
    if missing:
        raise HemilError(f"its files lack {len(missing)} weights, such as {min(missing)}")
    vision = getattr(model.config, "vision_config", model.config)
    check_patches(input_px, getattr(vision, "patch_size", 1))
    if input_px and RESIZING in inspect.signature(_image_tower(model)).parameters:
        arguments[RESIZING] = True
    body = Pooled(model, recipe.pooling, RESIZING in arguments)
    return body, {**inputs, "architecture": arguments}


def build(folder: Path, spec: Spec) -> nn.Module:
    if not (folder / "config.json").is_file():
        raise damaged(folder, "it has no config.json")
    arguments: dict[str, Any] = {k: False for k in spec.architecture if k == "add_pooling_layer"}
    if spec.blocks:
        arguments["num_hidden_layers"] = max(spec.blocks)
    model, missing = _load(folder, arguments, use_safetensors=True)
    if missing:
        raise damaged(folder, f"it lacks the weight {min(missing)}")
    can_resize = RESIZING in inspect.signature(_image_tower(model)).parameters
    is_resized = RESIZING in spec.architecture or (bool(spec.blocks) and can_resize)
    return Pooled(model, spec.pooling, is_resized)


def save(module: Pooled, folder: Path) -> None:
    weights = {key: value.cpu().contiguous() for key, value in module.model.state_dict().items()}
    module.model.save_pretrained(folder, state_dict=weights, max_shard_size="1000GB")
