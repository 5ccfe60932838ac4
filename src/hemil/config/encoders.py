"""Settings of the entries under `encoders`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hemil.config.base import Entry, suggest
from hemil.config.recipes import DINO, RECIPES, Pooling, Recipe, find_recipe, recipe_of_copy
from hemil.config.simsiam import SimSiamSettings

KINDS = ("simsiam", "imagenet", "timm", "saved", "imported")
RESNET_SOURCES = ("imagenet", "random")
PAPER_LAYERS = (3,)
DINO_POOL_TILES = 4096
_RESNET_KEYS = ("layers",)
_MODEL_KEYS = ("recipe", "pooling")
_INPUT_KEYS = ("mean", "std", "input_px", "crop")
_OWN_FUNCTION = re.compile(r"\w+(\.\w+)*:\w+")
_Level = Annotated[float, Field(ge=0, le=1)]
_Spread = Annotated[float, Field(gt=0, le=1)]


def _is_unset(value: object) -> bool:
    """Products are keyed by dumps of their settings, which a key that nobody sets must not move."""
    return value is None


def _is_dino(init: object, recipe: object) -> bool:
    return str(recipe or init).lower() == DINO


def _with_start(entry: dict[str, Any]) -> dict[str, Any]:
    """Fill the keys of a `simsiam` entry whose defaults depend on its other keys."""
    if entry.get("variant") == "paper":
        return {"init": "imagenet", **entry}
    entry = {"init": "imagenet" if entry.get("layers") else DINO, **entry}
    is_dino = _is_dino(entry["init"], entry.get("recipe"))
    return {"pool_tiles": DINO_POOL_TILES, **entry} if is_dino else entry


class EncoderSettings(SimSiamSettings, Entry):
    """An entry of `encoders`: a kind's name, a model's short name, or a mapping."""

    kind: str
    """`simsiam`, `imagenet`, `timm`, `saved`, `imported`, a model's short name, or your own
    function as `module:function`. By default, the name."""
    model: str | None = Field(None, min_length=1)
    """For `timm`: a timm or Hugging Face name, a model's short name, or a folder. For `saved`:
    another study's encoder folder."""
    init: str = Field(DINO, min_length=1)
    """What `simsiam` starts from: anything that `model` takes, or the ResNet50 as `imagenet` or
    `random`. With `variant: paper` or `layers`, the default is `imagenet`."""
    layers: list[Literal[1, 2, 3, 4]] | None = Field(None, min_length=1)
    """The layers of the ResNet50 that are pooled side by side. The default is the paper's `[3]`,
    but `[1, 2, 3]` for the tuned `simsiam`."""
    recipe: str | None = None
    """The short name of the model that a folder holds a copy of."""
    pooling: Pooling | None = None
    """A transformer's class token, the mean of its other tokens, or both. By default, whatever
    the model or its recipe does."""
    mean: tuple[_Level, _Level, _Level] | None = Field(None, exclude_if=_is_unset)
    """Subtracted from red, green and blue, which run from 0 to 1. By default, the model's."""
    std: tuple[_Spread, _Spread, _Spread] | None = Field(None, exclude_if=_is_unset)
    """What they are then divided by. By default, the model's."""
    input_px: int | None = Field(None, ge=16, le=2048, exclude_if=_is_unset)
    """The side at which the network sees a tile. By default, the model's."""
    crop: float | None = Field(None, ge=0.25, le=1, exclude_if=_is_unset)
    """The central share of a tile's side that the network sees. By default, the model's."""

    @model_validator(mode="before")
    @classmethod
    def _default_name_and_kind(cls, data: Any) -> Any:
        is_named = isinstance(data, dict) and {"name", "kind"} <= data.keys()
        data = super()._default_name_and_kind(data)  # type: ignore[operator]
        kind = data["kind"] if isinstance(data, dict) else None
        if kind == "simsiam":
            return _with_start(data)
        if not isinstance(kind, str) or kind in KINDS:
            return data
        if _OWN_FUNCTION.fullmatch(kind):
            return data if is_named else {**data, "name": kind.partition(":")[2].strip("_")}
        if kind.lower() in RECIPES:
            folder = {"recipe": kind} if "model" in data else {"model": kind}
            return {**data, "kind": "timm", **folder}
        if "/" in kind:
            raise ValueError(f"write {{name: my-model, kind: timm, model: {kind}}}.")
        raise ValueError(f"unknown kind '{kind}'. {suggest(kind, [*KINDS, *RECIPES])}")

    @field_validator("layers")
    @classmethod
    def _layers_ascend(cls, layers: list[int] | None) -> list[int] | None:
        return layers and sorted(set(layers))

    @field_validator("recipe")
    @classmethod
    def _recipe_is_known(cls, recipe: str | None) -> str | None:
        if recipe is not None and recipe.lower() not in RECIPES:
            raise ValueError(f"unknown recipe '{recipe}'. {suggest(recipe, RECIPES)}")
        return recipe and recipe.lower()

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        if self.kind == "timm" and self.model is None:
            raise ValueError("kind timm needs `model`: a hub name, a short name or a folder.")
        if self.kind == "saved" and self.model is None:
            raise ValueError("kind saved needs `model`, such as ../other/results/encoders/simsiam.")
        if self.kind == "timm" and self.model in RESNET_SOURCES:
            raise ValueError(f"'{self.model}' is no timm model. Did you mean kind imagenet?")
        if self.recipe and self.source.lower() in RECIPES.keys() - {self.recipe}:
            key = "init" if self.kind == "simsiam" else "model"
            raise ValueError(
                f"the recipe '{self.recipe}' does not fit '{self.source}'. "
                f"Set `{key}` to '{self.recipe}', or to a folder with a copy of it."
            )
        known = {"name", "kind"}
        if self.is_own or self.kind == "imagenet":
            known.update(_INPUT_KEYS)
            if self.crop and not self.input_px:
                raise ValueError("this network has no size of its own, so `crop` needs `input_px`.")
        if self.is_resnet:
            known.update(_RESNET_KEYS)
        elif self.kind in ("timm", "simsiam"):
            known.update(_MODEL_KEYS, _INPUT_KEYS)
        if self.kind == "simsiam":
            known.update(SimSiamSettings.model_fields, ["init"])
        if self.kind in ("timm", "saved"):
            known.add("model")
        if self.init == "imagenet":
            known.add("init")  # Stored plans may hold this for any kind.
        # Judged by value, so that a dump of all fields can be read back.
        if unfit := [key for key in self.model_dump(exclude_defaults=True) if key not in known]:
            start = f" that starts from '{self.init}'" if self.kind == "simsiam" else ""
            raise ValueError(
                f"an encoder of kind {self.kind}{start} takes no {', '.join(unfit)}. "
                f"Its keys are {', '.join(sorted(known))}."
            )
        return self

    @property
    def source(self) -> str:
        """Where the first weights come from: `imagenet`, `random`, a name or a folder."""
        return self.init if self.kind == "simsiam" else self.model or self.kind

    @property
    def is_resnet(self) -> bool:
        """Whether the network is the built-in ResNet50."""
        return self.kind != "saved" and self.source in RESNET_SOURCES

    @property
    def is_imagenet(self) -> bool:
        """Whether the first weights are those of the ImageNet ResNet50."""
        return self.is_resnet and self.source == "imagenet"

    @property
    def is_own(self) -> bool:
        """Whether the kind is the user's own `module:function`."""
        return self.kind not in KINDS

    @property
    def is_dino(self) -> bool:
        """Whether the first weights are those of `dino-small`, from the hub or a folder."""
        return _is_dino(self.source, self.recipe)


def source_key(settings: EncoderSettings) -> dict[str, Any]:
    """Return the settings that decide an encoder's first weights and how it is given tiles."""
    key = {"source": settings.source, **settings.model_dump(mode="json", include={*_INPUT_KEYS})}
    if settings.is_resnet:
        return key | {"layers": list(settings.layers or PAPER_LAYERS)}
    recipe = recipe_for(settings)
    if recipe.revision:
        key["revision"] = recipe.revision
    if recipe.repository and not settings.recipe and local_source(settings):
        key["copy_of"] = recipe.repository
    return key | {"recipe": settings.recipe, "pooling": settings.pooling}


def local_source(settings: EncoderSettings) -> Path | None:
    """Return the user's model folder, if the entry names one. It may be missing."""
    source = settings.source
    path = Path(source).expanduser()
    if settings.kind == "saved":
        return path
    if settings.kind not in ("timm", "simsiam") or settings.is_resnet or source.lower() in RECIPES:
        return None
    is_path = source.startswith((".", "/", "~")) or source.count("/") > 1 or path.exists()
    return path if is_path else None


def remote_source(settings: EncoderSettings) -> str | None:
    """Return the hub's or timm's name of the model, if the entry's is to be downloaded."""
    if settings.kind not in ("timm", "simsiam") or settings.is_resnet or local_source(settings):
        return None
    name = _without_prefix(settings.source)
    known = find_recipe(name)
    return known.repository if known and name not in known.aliases else name


def recipe_for(settings: EncoderSettings) -> Recipe:
    """Return the recipe that an entry names, or that its model's name implies."""
    folder = local_source(settings)
    if settings.recipe:
        return RECIPES[settings.recipe]
    implied = recipe_of_copy(folder) if folder else find_recipe(_without_prefix(settings.source))
    return implied or Recipe()


def _without_prefix(name: str) -> str:
    return name.removeprefix("hf-hub:").removeprefix("hf_hub:")
