"""Finds a timm or transformers model by name or folder, and checks it before it is kept."""

import dataclasses
import difflib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from hemil.config.encoders import EncoderSettings, local_source
from hemil.config.recipes import RECIPES, Recipe, find_recipe
from hemil.encode import hub
from hemil.encode.libraries import library
from hemil.encode.network import Network, load_network, save_network
from hemil.encode.probe import agreement, probe_tiles
from hemil.encode.spec import Spec
from hemil.errors import HemilError
from hemil.store import atomic

SAME_COSINE = 0.99999


def fetch_pretrained(settings: EncoderSettings, folder: Path) -> None:
    name = settings.source
    for prefix in ("hf-hub:", "hf_hub:"):
        name = name.removeprefix(prefix)
    known = find_recipe(name)
    location = local_source(settings) or (known.repository if known else name)
    recipe = RECIPES[settings.recipe] if settings.recipe else known or Recipe()
    recipe = dataclasses.replace(recipe, pooling=settings.pooling or recipe.pooling)
    with hub.explained(str(location)), _blamed(location):
        _save_checked(_load(location, recipe), folder)


@contextmanager
def _blamed(location: str | Path) -> Iterator[None]:
    """Name the model in whatever goes wrong with it."""
    try:
        yield
    except HemilError as error:
        raise HemilError(f"Cannot use the model '{location}': {error}.") from error
    except Exception as error:  # Models that the libraries cannot use raise errors of every type.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # The machine's fault. Transformers raises bare OSErrors for a model's.
        raise HemilError(
            f"Cannot use the model '{location}': {str(error)[:400]}\nIt must be an image model "
            f"that timm or transformers can load. If it is a copy of one of {', '.join(RECIPES)}, "
            "name that one as `recipe`."
        ) from error


def _config(location: str | Path) -> dict[str, Any]:
    """Return the model's `config.json`; nothing for a name that timm itself knows."""
    if isinstance(location, Path):
        path = location / "config.json"
        if not path.is_file():
            raise HemilError("it is not a folder with a config.json and weights")
    elif "/" in location:
        path = hub.download(location, "config.json")
    else:
        import timm

        names = [*RECIPES, *timm.list_pretrained()]
        if location not in names and not timm.is_model_pretrained(location):
            nearest = difflib.get_close_matches(location.lower(), names) or RECIPES
            raise HemilError(
                "it is no folder, short name or pretrained timm model, and a hub name has the "
                f"form owner/model. Try {', '.join(nearest)}"
            )
        return {}
    return json.loads(path.read_bytes())


def _load(location: str | Path, recipe: Recipe) -> Network:
    config = _config(location)
    if config and "architecture" not in config and "model_type" not in config:
        raise HemilError("its config.json is neither timm's nor that of transformers")
    name = "timm" if not config or "architecture" in config else "transformers"
    body, fields = library(name).fetch(location, config, recipe)
    # A folder's whole path would follow a shared model to other people.
    source = location.resolve().name if isinstance(location, Path) else location
    described = {"library": name, "source": source, "width": 0, "pooling": recipe.pooling}
    return Network(body, Spec.model_validate(described | fields | recipe.inputs)).eval()


@torch.no_grad()
def _save_checked(network: Network, folder: Path) -> None:
    """Save the network, unless what is read back gives other features."""
    images = network.normalise(torch.from_numpy(probe_tiles(network.spec)))
    features = network(images)
    if features.ndim != 2:
        raise HemilError(
            "it does not pool its output. Set `pooling`, or `recipe` if it is one of "
            + ", ".join(RECIPES)
        )
    if not features.isfinite().all():
        raise HemilError("it gives NaN or infinite features")
    network.spec = network.spec.model_copy(update={"width": features.shape[1]})
    with atomic(folder) as partial:
        save_network(network, partial, {})
        if not agreement(load_network(partial)(images).numpy(), features.numpy()) > SAME_COSINE:
            raise HemilError("it gives other features for the same tile when it is loaded again")
