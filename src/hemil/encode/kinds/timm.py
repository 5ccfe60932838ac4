"""Pretrained models that timm or transformers loads."""

import dataclasses
import shutil
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from hemil.config.base import suggest
from hemil.config.recipes import DINO, RECIPES, Pooling, Recipe, find_recipe, recipe_of_copy
from hemil.encode.kinds.imagenet import RESNET_SOURCES
from hemil.encode.kinds.preprocessing import Preprocessing

ADVICE = (
    "It must be an image model that timm or transformers can load, and pool its output: see "
    f"`pooling`. If it is a copy of one of {', '.join(RECIPES)}, name that one as `recipe`"
)


def _known(recipe: str) -> str:
    if recipe.lower() not in RECIPES:
        raise ValueError(f"unknown recipe '{recipe}'. {suggest(recipe, RECIPES)}")
    return recipe.lower()


class ModelSettings(Preprocessing):
    """The keys of any entry whose first weights are a pretrained model's."""

    recipe: Annotated[str, AfterValidator(_known)] | None = None
    """The short name of the model that a folder holds a copy of."""
    pooling: Pooling | None = None
    """A transformer's class token, the mean of its other tokens, or both."""
    merge_tokens: bool = Field(True, exclude_if=bool)
    """Whether `dino-small` [merges tokens](encoders.md#dino-small), for speed."""

    @model_validator(mode="after")
    def _merging_is_for_dino(self) -> Self:
        if not (self.merge_tokens or self.is_dino):
            raise ValueError("only dino-small merges tokens. Remove `merge_tokens`.")
        return self

    def require_fitting_recipe(self, key: str) -> None:
        if self.recipe and self.source.lower() in RECIPES.keys() - {self.recipe}:
            raise ValueError(
                f"the recipe '{self.recipe}' does not fit '{self.source}'. "
                f"Set `{key}` to '{self.recipe}', or to a folder with a copy of it."
            )

    @property
    def is_dino(self) -> bool:
        return (self.recipe or self.source).lower() == DINO


class TimmSettings(ModelSettings):
    """A timm or transformers model."""

    model: str = ""
    """A timm or Hugging Face name, a short name, or a folder."""

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if not self.model:
            raise ValueError("kind timm needs `model`: a hub name, a short name or a folder.")
        if self.model in RESNET_SOURCES:
            raise ValueError(f"'{self.model}' is no timm model. Did you mean kind imagenet?")
        self.require_fitting_recipe("model")
        return self

    @property
    def source(self) -> str:
        return self.model

    @property
    def folder(self) -> Path | None:
        path = Path(self.model).expanduser()
        is_path = self.model.startswith((".", "/", "~")) or self.model.count("/") > 1
        return path if self.model.lower() not in RECIPES and (is_path or path.exists()) else None

    @property
    def needs_download(self) -> bool:
        return self.folder is None

    @property
    def _name(self) -> str:
        return self.model.removeprefix("hf-hub:").removeprefix("hf_hub:")

    @property
    def _hub_name(self) -> str:
        known = find_recipe(self._name)
        return known.repository if known and self._name not in known.aliases else self._name

    @property
    def _recipe(self) -> Recipe:
        """The recipe that the entry names, or that its model's name implies."""
        if self.recipe:
            return RECIPES[self.recipe]
        return (recipe_of_copy(self.folder) if self.folder else find_recipe(self._name)) or Recipe()

    def source_key(self) -> dict[str, Any]:
        key, recipe = super().source_key(), self._recipe
        if recipe.revision:
            key["revision"] = recipe.revision
        if recipe.repository and not self.recipe and self.folder:
            key["copy_of"] = recipe.repository
        return key | self.model_dump(include={"recipe", "pooling", "merge_tokens"})

    def download(self, downloaded: Path, folder: Path) -> None:
        from hemil.encode.download import download_model

        download_model(self._hub_name, self._recipe, downloaded)

    def build(self, downloaded: Path, folder: Path, seed: int) -> None:
        """The user's cache keeps `dino-small`, which then runs without importing timm or torch."""
        from hemil.encode.spec import FORMAT_VERSION, SPEC_FILE, WEIGHTS_FILE
        from hemil.encode.user_cache import keep_files, kept_files
        from hemil.store import atomic
        from hemil.store.ledger import hash_content

        if self.folder or not self.is_dino:
            return self._convert(downloaded, folder)
        files, names = map(hash_content, sorted(downloaded.iterdir())), (SPEC_FILE, WEIGHTS_FILE)
        settings = self.model_dump_json(exclude={"name", "precision"})
        key = f"{FORMAT_VERSION} {settings} {self._recipe} {list(files)}"
        if kept := kept_files(key, names):
            with atomic(folder) as partial:
                partial.mkdir()
                for name, file in kept.items():
                    shutil.copyfile(file, partial / name)
        else:
            self._convert(downloaded, folder)
            keep_files(key, folder, names)

    def _convert(self, downloaded: Path, folder: Path) -> None:
        from hemil.encode.download import read_config
        from hemil.encode.libraries import library
        from hemil.encode.pretrained import advised, save_checked
        from hemil.encode.spec import Spec

        recipe = dataclasses.replace(self._recipe, pooling=self.pooling or self._recipe.pooling)
        if not self.merge_tokens:
            recipe = dataclasses.replace(recipe, inputs=recipe.inputs | {"merge_after": None})
        files = self.folder or downloaded
        # A folder's whole path would follow a shared model to other people.
        source = files.resolve().name if self.folder else self._hub_name
        with advised(self.folder or source, ADVICE):
            is_timms_own = not self.folder and "/" not in source
            config = {} if is_timms_own else read_config(files, recipe)
            name = "timm" if is_timms_own or "architecture" in config else "transformers"
            body, fields = library(name).fetch(files, config, recipe, source, self.input_px)
            described = {"library": name, "source": source, "width": 0, "pooling": recipe.pooling}
            spec = Spec.model_validate(described | fields | recipe.inputs)
            save_checked(body, self.applied_to(spec), folder)
