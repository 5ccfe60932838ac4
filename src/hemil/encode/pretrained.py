"""Encoders from timm, transformers and users' functions, checked and saved as encoder folders."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from hemil.config.encoders import EncoderSettings, local_source, recipe_for, remote_source
from hemil.config.recipes import IMAGENET_COLOURS, RECIPES
from hemil.encode.download import blamed, read_config
from hemil.encode.libraries import library
from hemil.encode.network import Network, load_network, save_network
from hemil.encode.probe import agreement, probe_tiles
from hemil.encode.spec import Spec
from hemil.errors import HemilError
from hemil.store import atomic

SAME_COSINE = 0.99999
LIBRARY_ADVICE = (
    "It must be an image model that timm or transformers can load, and pool its output: see "
    f"`pooling`. If it is a copy of one of {', '.join(RECIPES)}, name that one as `recipe`"
)
OWN_ADVICE = (
    "The function must return a torch module that maps images (tile, 3, side, side) to features "
    "(tile, feature). If it takes one size alone, set `input_px`"
)


def build_pretrained(settings: EncoderSettings, downloaded: Path, folder: Path) -> None:
    name = remote_source(settings) or local_source(settings) or settings.kind
    with blamed(name), _advised(OWN_ADVICE if settings.is_own else LIBRARY_ADVICE):
        network = _load_own(settings) if settings.is_own else _load(settings, downloaded)
        _save_checked(network.eval(), folder)


@contextmanager
def _advised(advice: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Models that cannot be used raise errors of every type.
        # An errno is the machine's fault. Transformers raises bare OSErrors for a model's.
        if isinstance(error, HemilError | MemoryError) or getattr(error, "errno", None):
            raise
        raise HemilError(f"{str(error)[:400]}\n{advice}") from error


def _load_own(settings: EncoderSettings) -> Network:
    described = {"library": "own", "source": settings.kind, "width": 0, **IMAGENET_COLOURS}
    spec = Spec.model_validate(described).overridden(settings)
    return Network(library("own").create(spec), spec)


def _load(settings: EncoderSettings, downloaded: Path) -> Network:
    recipe = recipe_for(settings)
    recipe = dataclasses.replace(recipe, pooling=settings.pooling or recipe.pooling)
    remote, folder = remote_source(settings), local_source(settings) or downloaded
    is_timms_own = remote and "/" not in remote
    config = {} if is_timms_own else read_config(folder, recipe)
    name = "timm" if is_timms_own or "architecture" in config else "transformers"
    # A folder's whole path would follow a shared model to other people.
    source = remote or folder.resolve().name
    body, fields = library(name).fetch(folder, config, recipe, source, settings.input_px)
    described = {"library": name, "source": source, "width": 0, "pooling": recipe.pooling}
    spec = Spec.model_validate(described | fields | recipe.inputs)
    return Network(body, spec.overridden(settings))


@torch.no_grad()
def _save_checked(network: Network, folder: Path) -> None:
    """Save the network, unless what is read back gives other features."""
    images = network.normalise(torch.from_numpy(probe_tiles(network.spec)))
    features = network(images)
    if not isinstance(features, torch.Tensor) or features.shape[:-1] != (len(images),):
        raise ValueError("it does not give one row of features for each tile.")
    if not features.isfinite().all():
        raise HemilError("it gives NaN or infinite features")
    network.spec = network.spec.model_copy(update={"width": features.shape[1]})
    with atomic(folder) as partial:
        save_network(network, partial, {})
        if not agreement(load_network(partial)(images).numpy(), features.numpy()) > SAME_COSINE:
            raise HemilError("it gives other features for the same tile when it is loaded again")
