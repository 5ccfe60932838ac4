"""The light network: the encoder's first blocks on a shrunken tile, and a linear map from there.

The map is fitted to the encoder's own features, so it needs no labels and serves every model.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Float32
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from hemil.device import UnusableGpu, is_out_of_memory
from hemil.encode import SlideTiles
from hemil.encode.embedding import Encoder
from hemil.encode.spec import Features, Spec, read_spec
from hemil.errors import HemilError, UnusableSlide
from hemil.store import Bag, read_bag, read_json

BLOCKS = (2, 3)
PATCHES_ACROSS = 6
# A network that cannot be cut sees a quarter of the side.
SHRINK, LEAST_PX = 4, 32
MAX_TILES = 6000
PENALTY = 0.05

Embedded = tuple[SlideTiles, Path]
"""A slide, and its bag."""


class NoScreen(HemilError):
    """Says why a model can have no light network."""


def light_spec(folder: Path, tile_px: int) -> Spec:
    """Describe a cheap part of an encoder, which needs no other weights."""
    spec, patch_px = read_spec(folder), None
    architecture = dict(spec.architecture)
    if spec.library == "timm" and (named := re.match(r"vit_.*patch(\d+)", architecture["name"])):
        architecture["arguments"] = architecture["arguments"] | {"dynamic_img_size": True}
        patch_px = architecture["arguments"].get("patch_size", int(named[1]))
    elif spec.library == "transformers":
        config = read_json(folder / "config.json")
        patch_px = "num_hidden_layers" in config and config.get("patch_size")
    side = spec.side_px(tile_px)
    changes: dict[str, object] = {"max_zoom": None, "interpolation": "bilinear"}
    if patch_px:
        light_px = min(side, PATCHES_ACROSS * patch_px)
        depth = architecture.get("arguments", {}).get("depth", max(BLOCKS))
        changes |= {"pooling": "cls+mean", "blocks": tuple(sorted({min(b, depth) for b in BLOCKS}))}
    else:
        light_px = min(side, max(LEAST_PX, side // SHRINK))
        changes["layers"] = tuple(range(1, max(spec.layers, default=0) + 1))
    resize_px = light_px * (spec.resize_px or 1) // (spec.input_px or 1)
    sizes = {"input_px": light_px, "resize_px": resize_px, "architecture": architecture}
    return spec.model_copy(update=changes | sizes)


def features_of(encoder: Encoder, slide: SlideTiles, coords: np.ndarray | None) -> Features:
    """Embed some tiles of a slide, leaving none out as glass."""
    assert coords is not None
    grid = replace(slide.grid, coords=coords, glass=None)
    (bag,) = encoder.embed_slides([replace(slide, grid=grid)])
    if not isinstance(bag, Bag):
        raise bag
    return bag.features


def load_light(folder: Path, tile_px: int, threads: int) -> Encoder:
    """Return the cheap part of an encoder, if it has one."""
    spec = light_spec(folder, tile_px)
    try:
        light = Encoder(folder, threads, spec=spec)
        light.embed(np.zeros((1, tile_px, tile_px, 3), np.uint8))
    except (OSError, MemoryError, UnusableGpu):
        raise
    except Exception as error:  # A network refuses a size in any way, and its models must not fail.
        if is_out_of_memory(error):
            raise
        raise NoScreen(f"its encoder does not take tiles of {spec.input_px} pixels") from error
    return light


@dataclass(frozen=True)
class LinearMap:
    """From the light network's features to the encoder's."""

    weight: Float32[np.ndarray, "light feature"]
    bias: Float32[np.ndarray, " feature"]

    def __call__(self, features: np.ndarray) -> Features:
        estimates = features @ self.weight
        estimates += self.bias
        return estimates

    def save(self, path: Path, spec: Spec) -> None:
        save_file(vars(self), path, {"spec": spec.model_dump_json()})


def fit_map(light: Encoder, slides: Sequence[Embedded]) -> LinearMap:
    """Fit a ridge regression on equally many tiles of each training slide."""
    random, samples = np.random.default_rng(0), []
    for slide, path in slides:
        bag = read_bag(path)
        assert bag.coords is not None
        rows = random.permutation(len(bag.features))[: -(-MAX_TILES // len(slides))]
        samples.append((features_of(light, slide, bag.coords[rows]), bag.features[rows]))
    x, y = map(np.concatenate, zip(*samples, strict=True))
    centre, spread = x.mean(0), x.std(0) + 1e-3 * x.std()
    z = (x - centre) / spread
    gram = (z.T @ z / len(z)).astype(np.float64) + PENALTY * np.eye(len(centre))
    weight = np.linalg.solve(gram, z.T @ (y - y.mean(0)) / len(z)) / spread[:, None]
    bias = y.mean(0) - centre @ weight
    return LinearMap(np.ascontiguousarray(weight, np.float32), bias.astype(np.float32))


class LightEncoder(Encoder):
    """Gives estimates of an encoder's features, from a map that was saved."""

    def __init__(self, encoder: Path, path: Path, threads: int) -> None:
        try:
            with safe_open(path, "numpy") as file:
                self._map = LinearMap(file.get_tensor("weight"), file.get_tensor("bias"))
                spec = Spec.model_validate_json(file.metadata()["spec"])
        except (FileNotFoundError, SafetensorError) as error:
            raise HemilError(f"{path} is damaged ({error}). Copy the model again.") from None
        super().__init__(encoder, threads, spec=spec)

    def estimate(self, slide: SlideTiles) -> Bag | UnusableSlide:
        """The map is applied once a slide: once a batch, it costs half as much as the network."""
        (bag,) = self.embed_slides([slide])
        return replace(bag, features=self._map(bag.features)) if isinstance(bag, Bag) else bag
