"""Settings of the entries under `encoders`."""

from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from hemil.config.base import Entry, suggest
from hemil.config.recipes import DINO, RECIPES, Pooling
from hemil.config.simsiam import SimSiamSettings

Kind = Literal["simsiam", "imagenet", "timm", "imported"]

RESNET_SOURCES = ("imagenet", "random")
PAPER_LAYERS = (3,)
DINO_POOL_TILES = 4096
_RESNET_KEYS = ("layers",)
_MODEL_KEYS = ("recipe", "pooling")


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

    kind: Kind
    """Where the features come from. By default, the name."""
    model: str | None = Field(None, min_length=1)
    """For `timm`: a timm or Hugging Face name, a model's short name, or a folder."""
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

    @model_validator(mode="before")
    @classmethod
    def _default_name_and_kind(cls, data: Any) -> Any:
        data = super()._default_name_and_kind(data)  # type: ignore[operator]
        kind = data["kind"] if isinstance(data, dict) else None
        if kind == "simsiam":
            return _with_start(data)
        if not isinstance(kind, str) or kind in get_args(Kind):
            return data
        if kind.lower() in RECIPES:
            folder = {"recipe": kind} if "model" in data else {"model": kind}
            return {**data, "kind": "timm", **folder}
        if "/" in kind:
            raise ValueError(f"write {{name: my-model, kind: timm, model: {kind}}}.")
        raise ValueError(f"unknown kind '{kind}'. {suggest(kind, [*get_args(Kind), *RECIPES])}")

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
        if self.kind == "timm" and self.model in RESNET_SOURCES:
            raise ValueError(f"'{self.model}' is no timm model. Did you mean kind imagenet?")
        if self.recipe and self.source.lower() in RECIPES.keys() - {self.recipe}:
            key = "init" if self.kind == "simsiam" else "model"
            raise ValueError(
                f"the recipe '{self.recipe}' does not fit '{self.source}'. "
                f"Set `{key}` to '{self.recipe}', or to a folder with a copy of it."
            )
        known = {"name", "kind"}
        if self.kind != "imported":
            known.update(_RESNET_KEYS if self.is_resnet else _MODEL_KEYS)
        if self.kind == "simsiam":
            known.update(SimSiamSettings.model_fields, ["init"])
        if self.kind == "timm":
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
        return self.source in RESNET_SOURCES

    @property
    def is_dino(self) -> bool:
        """Whether the first weights are those of `dino-small`, from the hub or a folder."""
        return _is_dino(self.source, self.recipe)


def source_key(settings: EncoderSettings) -> dict[str, Any]:
    """Return the settings that decide what `fetch_encoder` writes."""
    if settings.is_resnet:
        return {"source": settings.source, "layers": list(settings.layers or PAPER_LAYERS)}
    return {"source": settings.source, "recipe": settings.recipe, "pooling": settings.pooling}


def local_source(settings: EncoderSettings) -> Path | None:
    """Return the user's model folder, if the entry names one. It may be missing."""
    source = settings.source
    if settings.kind == "imported" or settings.is_resnet or source.lower() in RECIPES:
        return None
    path = Path(source).expanduser()
    is_path = source.startswith((".", "/", "~")) or source.count("/") > 1 or path.exists()
    return path if is_path else None
