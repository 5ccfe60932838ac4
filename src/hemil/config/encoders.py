"""Settings of the entries under `encoders`."""

from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from hemil.config.base import Entry, suggest
from hemil.config.recipes import RECIPES, Pooling
from hemil.config.simsiam import SimSiamSettings

Kind = Literal["simsiam", "imagenet", "timm", "imported"]

RESNET_SOURCES = ("imagenet", "random")
PAPER_LAYERS = (3,)
_RESNET_KEYS = ("layers",)
_MODEL_KEYS = ("recipe", "pooling")


class EncoderSettings(SimSiamSettings, Entry):
    """An entry of `encoders`: a kind's name, a pathology model's short name, or a mapping."""

    kind: Kind
    """Where the features come from. By default, the name."""
    model: str | None = Field(None, min_length=1)
    """For `timm`: a timm or Hugging Face name, a pathology model's short name, or a folder."""
    init: str = Field("imagenet", min_length=1)
    """What `simsiam` starts from: `imagenet`, `random`, or anything that `model` takes."""
    layers: list[Literal[1, 2, 3, 4]] | None = Field(None, min_length=1)
    """The layers of the ResNet50 that are pooled side by side. The default is the paper's `[3]`,
    but `[1, 2, 3]` for the tuned `simsiam`."""
    recipe: str | None = None
    """The short name of the pathology model that a folder holds a copy of."""
    pooling: Pooling | None = None
    """A transformer's class token, the mean of its other tokens, or both. By default, whatever
    the model or its recipe does."""

    @model_validator(mode="before")
    @classmethod
    def _default_name_and_kind(cls, data: Any) -> Any:
        data = super()._default_name_and_kind(data)  # type: ignore[operator]
        kind = data["kind"] if isinstance(data, dict) else None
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
        known = {"name", "kind"}
        if self.kind != "imported":
            known.update(_RESNET_KEYS if self.source in RESNET_SOURCES else _MODEL_KEYS)
        if self.kind == "simsiam":
            known.update(SimSiamSettings.model_fields, ["init"])
        if self.kind == "timm":
            known.add("model")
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


def source_key(settings: EncoderSettings) -> dict[str, Any]:
    """Return the settings that decide what `fetch_encoder` writes."""
    if settings.source in RESNET_SOURCES:
        return {"source": settings.source, "layers": list(settings.layers or PAPER_LAYERS)}
    return {"source": settings.source, "recipe": settings.recipe, "pooling": settings.pooling}


def local_source(settings: EncoderSettings) -> Path | None:
    """Return the user's model folder, if the entry names one. It may be missing."""
    source = settings.source
    if settings.kind == "imported" or source in RESNET_SOURCES or source.lower() in RECIPES:
        return None
    path = Path(source).expanduser()
    is_path = source.startswith((".", "/", "~")) or source.count("/") > 1 or path.exists()
    return path if is_path else None
