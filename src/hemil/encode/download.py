"""Downloading a model's files without loading the model, so that a login node can do it.

timm and transformers are only ever shown a folder. Given a hub name, they do more than download:
transformers asks a service to convert the model's weights, for one.
"""

import difflib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hemil.config.recipes import RECIPES, Recipe
from hemil.encode import hub
from hemil.encode.spec import SPEC_FILE, WEIGHTS_FILE
from hemil.errors import HemilError
from hemil.store import atomic

CONFIG_FILE = "config.json"
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
INDEX = ".index.json"
WEIGHT_FILES = tuple(
    name + end for name in (WEIGHTS_FILE, "pytorch_model.bin") for end in ("", INDEX)
)


@contextmanager
def blamed(name: str | Path) -> Iterator[None]:
    """Name the model in a refusal of it."""
    try:
        yield
    except HemilError as error:
        raise HemilError(f"Cannot use the model '{name}': {str(error).rstrip('.')}.") from error


def download_model(name: str, recipe: Recipe, into: Path) -> None:
    """Write the folder `into`, which compute nodes can read even if they cannot see the cache."""
    with hub.explained(name), blamed(name):
        files = _hub_files(name, recipe) if "/" in name else [_timm_weights(name)]
    with atomic(into) as partial:
        partial.mkdir()
        for file in files:
            shutil.copyfile(file, partial / file.name)


def read_config(folder: Path, recipe: Recipe) -> dict[str, Any]:
    """Return a model's `config.json`, unless that shows it to be of no use."""
    if (folder / SPEC_FILE).is_file():
        raise HemilError("it is an encoder that hemil wrote. Use `kind: saved`")
    if not (folder / CONFIG_FILE).is_file():
        raise HemilError("it is not a folder with a config.json and weights")
    try:
        config = dict(json.loads((folder / CONFIG_FILE).read_bytes()))
    except (ValueError, TypeError) as error:
        raise HemilError(f"its config.json is damaged ({error})") from None
    if "architecture" not in config and "model_type" not in config:
        raise HemilError("its config.json is neither timm's nor that of transformers")
    # A custom class may borrow a standard `model_type` and still compute something else.
    if "AutoModel" in config.get("auto_map", {}) and not recipe.model_type:
        raise HemilError(
            "it comes with code of its own, which hemil never runs. Load it in a function of "
            "yours (`kind: module:function`), or compute its features elsewhere (`imported`)"
        )
    return config


def _hub_files(repository: str, recipe: Recipe) -> list[Path]:
    files = [hub.download(repository, CONFIG_FILE)]
    config = read_config(files[0].parent, recipe)
    # Before the weights, which a text model is thus spared.
    if "architecture" not in config and not recipe.inputs:
        files.append(hub.download_any(repository, PROCESSOR_FILES))
    weights = hub.download_any(repository, WEIGHT_FILES)
    if weights.name.endswith(INDEX):
        shards = set(json.loads(weights.read_bytes())["weight_map"].values())
        files += [hub.download(repository, shard) for shard in sorted(shards)]
    return [*files, weights]


def _timm_weights(name: str) -> Path:
    """Return the weights of a model that timm itself describes."""
    import timm
    from timm.models._hub import download_cached_file

    names = [*RECIPES, *timm.list_pretrained()]
    if name not in names and not timm.is_model_pretrained(name):
        nearest = difflib.get_close_matches(name.lower(), names) or RECIPES
        raise HemilError(
            "it is no folder, short name or pretrained timm model, and a hub name has the "
            f"form owner/model. Try {', '.join(nearest)}"
        )
    described: Any = timm.models.get_pretrained_cfg(name)
    if described.hf_hub_id:
        files = [described.hf_hub_filename] if described.hf_hub_filename else WEIGHT_FILES
        return hub.download_any(described.hf_hub_id, files)
    return Path(download_cached_file(described.url))
