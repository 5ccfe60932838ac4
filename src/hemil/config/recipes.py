"""Models with a short name, and how each must be loaded.

Their hub folders do not say it all, and a wrong activation or pooling still gives numbers.
"""

from dataclasses import dataclass, field
from pathlib import Path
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
    model_type: str | None = None
    """The class of transformers' own that computes what the model's own code does."""
    aliases: tuple[str, ...] = ()
    """Other hub names of the same weights."""
    revision: int = 0
    """Raise it when the same entry comes to give other features, so that studies embed again."""

    @property
    def hub_names(self) -> list[str]:
        """In lower case. They stand for a model as its authors use it, never for a cut of it."""
        return [] if self.blocks else [name.lower() for name in (self.repository, *self.aliases)]


_BIOPTIMUS_COLOURS = {"mean": (0.707223, 0.578729, 0.703617), "std": (0.211883, 0.230117, 0.177517)}
_HIBOU_COLOURS = {"mean": (0.7068, 0.5755, 0.7220), "std": (0.1950, 0.2316, 0.1816)}
_KAIKO_COLOURS = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
_LUNIT_COLOURS = {
    "mean": (0.70322989, 0.53606487, 0.66096631),
    "std": (0.21716536, 0.26081574, 0.20723464),
}
_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}


def _inputs(
    resize_px: int, interpolation: str, colours: dict[str, Any] = IMAGENET_COLOURS
) -> dict[str, Any]:
    return {"input_px": 224, "resize_px": resize_px, "interpolation": interpolation, **colours}


def _h_optimus(repository: str, revision: int = 0) -> Recipe:
    arguments = {"init_values": 1e-5, "dynamic_img_size": False}
    inputs = _inputs(224, "bilinear", _BIOPTIMUS_COLOURS)
    return Recipe(repository, arguments, inputs=inputs, revision=revision)


def _hibou(repository: str) -> Recipe:
    inputs = _inputs(224, "bicubic", _HIBOU_COLOURS)
    return Recipe(repository, model_type="dinov2_with_registers", inputs=inputs, pooling="cls")


def _kaiko(*names: str, native_px: int = 224) -> Recipe:
    first, *others = (f"1aurent/{name}.kaiko_ai_towards_large_pathology_fms" for name in names)
    return Recipe(
        first,
        {"dynamic_img_size": True, "img_size": native_px},
        inputs=_inputs(224, "bilinear", _KAIKO_COLOURS),
        aliases=tuple(others),
        revision=1,
    )


def _lunit(architecture: str) -> Recipe:
    inputs = _inputs(224, "bilinear", _LUNIT_COLOURS)
    return Recipe(f"1aurent/{architecture}.lunit_dino", inputs=inputs, revision=1)


RECIPES = {
    # The last two blocks add little. Merging tokens any earlier costs accuracy.
    DINO: Recipe(
        "timm/vit_small_patch16_224.dino",
        {"dynamic_img_size": True},
        {**_inputs(224, "bicubic"), "max_zoom": 5 / 3, "merge_after": 6},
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
    "virchow": Recipe("paige-ai/Virchow", _SWIGLU, pooling="cls+mean"),
    "virchow2": Recipe("paige-ai/Virchow2", _SWIGLU, pooling="cls+mean"),
    "prov-gigapath": Recipe("prov-gigapath/prov-gigapath", inputs=_inputs(256, "bicubic")),
    "h-optimus-0": _h_optimus("bioptimus/H-optimus-0"),
    "h-optimus-1": _h_optimus("bioptimus/H-optimus-1", revision=1),
    "h0-mini": Recipe("bioptimus/H0-mini", _SWIGLU, pooling="cls"),
    "phikon": Recipe("owkin/phikon", pooling="cls"),
    "phikon-v2": Recipe("owkin/phikon-v2", pooling="cls"),
    "midnight": Recipe(
        "kaiko-ai/midnight",
        inputs=_inputs(224, "bilinear", _KAIKO_COLOURS),
        pooling="cls+mean",
        revision=1,
    ),
    "hibou-b": _hibou("histai/hibou-b"),
    "hibou-l": _hibou("histai/hibou-L"),
    "kaiko-vits16": _kaiko("vit_small_patch16_224"),
    "kaiko-vits8": _kaiko("vit_small_patch8_224"),
    "kaiko-vitb16": _kaiko("vit_base_patch16_224"),
    "kaiko-vitb8": _kaiko("vit_base_patch8_224"),
    "kaiko-vitl14": _kaiko(
        "vit_large_patch14_reg4_dinov2", "vit_large_patch14_reg4_224", native_px=518
    ),
    "lunit-vits16": _lunit("vit_small_patch16_224"),
    "lunit-vits8": _lunit("vit_small_patch8_224"),
}


def find_recipe(name: str) -> Recipe | None:
    """Return the recipe with this short name or hub name, whatever its case."""
    for short_name, recipe in RECIPES.items():
        if name.lower() in (short_name, *recipe.hub_names):
            return recipe
    return None


def recipe_of_copy(folder: Path) -> Recipe | None:
    """Return the recipe of the hub's model that a folder is named after, as a download is."""
    is_snapshot = folder.parent.name == "snapshots"
    name = folder.parent.parent.name.rpartition("--")[2] if is_snapshot else folder.name
    for recipe in RECIPES.values():
        if name.lower() in (hub_name.partition("/")[2] for hub_name in recipe.hub_names):
            return recipe
    return None
