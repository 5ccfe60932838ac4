"""Models with a short name, and how each must be loaded.

Their hub folders do not say it all, and a wrong activation or pooling still gives numbers.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

Pooling = Literal["own", "cls", "mean", "cls+mean"]

DINO = "dino-small"
IMAGENET_COLOURS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@dataclass(frozen=True)
class Recipe:
    """What a model needs beyond its own `config.json`."""

    repository: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    """For `timm.create_model`; `mlp_layer` is named as in `timm.layers`."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """Fields of the encoder's `Spec` that replace what the model's files say."""
    pooling: Pooling = "own"
    blocks: tuple[int, ...] = ()
    """Transformer blocks that are pooled side by side, in place of the model's own output."""


def _inputs(resize_px: int, interpolation: str) -> dict[str, Any]:
    return {
        "input_px": 224,
        "resize_px": resize_px,
        "interpolation": interpolation,
        **IMAGENET_COLOURS,
    }


_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}

RECIPES = {
    # Ten blocks at 224 px cost what the ResNet50 does at 256 px, and the last two add little.
    DINO: Recipe(
        "timm/vit_small_patch16_224.dino",
        {"dynamic_img_size": True},
        {**_inputs(224, "bicubic"), "max_zoom": 5 / 3},
        pooling="cls+mean",
        blocks=(6, 10),
    ),
    "uni": Recipe(
        "MahmoodLab/UNI",
        {"init_values": 1e-5, "dynamic_img_size": True},
        _inputs(224, "bilinear"),
    ),
    "uni2-h": Recipe(
        "MahmoodLab/UNI2-h",
        {
            "img_size": 224,
            "patch_size": 14,
            "depth": 24,
            "num_heads": 24,
            "init_values": 1e-5,
            "embed_dim": 1536,
            "mlp_ratio": 2.66667 * 2,
            "num_classes": 0,
            "no_embed_class": True,
            "reg_tokens": 8,
            "dynamic_img_size": True,
            **_SWIGLU,
        },
        _inputs(224, "bilinear"),
    ),
    "virchow2": Recipe("paige-ai/Virchow2", _SWIGLU, pooling="cls+mean"),
    "prov-gigapath": Recipe("prov-gigapath/prov-gigapath", inputs=_inputs(256, "bicubic")),
    "h-optimus-0": Recipe(
        "bioptimus/H-optimus-0",
        {"init_values": 1e-5, "dynamic_img_size": False},
        {
            **_inputs(224, "bilinear"),
            "mean": (0.707223, 0.578729, 0.703617),
            "std": (0.211883, 0.230117, 0.177517),
        },
    ),
    "phikon": Recipe("owkin/phikon", pooling="cls"),
    "phikon-v2": Recipe("owkin/phikon-v2", pooling="cls"),
}


def find_recipe(name: str) -> Recipe | None:
    """Return the recipe with this short name or hub name, whatever its case."""
    for short_name, recipe in RECIPES.items():
        # A hub name stands for the model as its authors use it, never for a cut of it.
        hub_name = None if recipe.blocks else recipe.repository.lower()
        if name.lower() in (short_name, hub_name):
            return recipe
    return None
