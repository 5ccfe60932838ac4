"""`encoder.json`: what an encoder folder holds, and how tiles are prepared for it."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Float32, UInt8
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open

from hemil.config.encoders import Precision
from hemil.config.recipes import IMAGENET_COLOURS, Pooling
from hemil.errors import HemilError
from hemil.store import check_format, read_json, write_json
from hemil.store.ledger import hash_content

# Format 1 lacks `blocks` and `max_zoom`, and format 2 `precision`, `wavelets` and `merge_after`.
FORMAT_VERSION = 3
SPEC_FILE = "encoder.json"
WEIGHTS_FILE = "model.safetensors"
INT8_FILE = "int8.safetensors"
PATCH_PX = 16

Tiles = UInt8[np.ndarray, "tile height width 3"]
Features = Float32[np.ndarray, "tile feature"]


class Spec(BaseModel):
    """Describes a network. Other keys of `encoder.json` are notes on where it came from."""

    model_config = ConfigDict(frozen=True)

    library: Literal["resnet", "timm", "transformers", "own"]
    source: str
    width: int
    """Features a tile."""
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    """With `mean`, normalises RGB values that run from 0 to 1."""
    input_px: int | None = None
    """The side that the network takes; `None` if it takes tiles as they are."""
    resize_px: int | None = None
    """Tiles are resized to this side, and then their central `input_px` is cut out."""
    max_zoom: float | None = None
    """If set, the network takes any whole number of patches, and a small tile is enlarged only
    by about this factor."""
    interpolation: Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"] = (
        "bilinear"
    )
    layers: tuple[Literal[1, 2, 3, 4], ...] = ()
    """The pooled layers of the ResNet50."""
    blocks: tuple[int, ...] = ()
    """The pooled blocks of a timm transformer, counted from 1; none for its own output."""
    merge_after: int | None = None
    """After this block of a timm transformer, patch tokens are averaged two by two each way."""
    pooling: Pooling = "own"
    architecture: dict[str, Any] = {}
    """What the library needs to build the network again."""
    wavelets: Literal["needed", "all"] = "needed"
    """Whether JPEG 2000 slides at twice the tiles' scale are decoded without their finest level."""
    precision: Precision | None = None
    """By default bf16, where the device has it and it keeps the features."""

    @property
    def is_plain_vit(self) -> bool:
        """Whether this is the network of `dino-small`, at any size and with any weights."""
        if self.library != "timm" or not self.blocks:
            return False
        name, arguments = self.architecture["name"], dict(self.architecture["arguments"])
        sizes = {"depth", "dynamic_img_size", "embed_dim", "img_size", "num_heads", "num_classes"}
        is_plain = arguments.pop("global_pool", "token") == "token" and arguments.keys() <= sizes
        return is_plain and name.partition(".")[0] == "vit_small_patch16_224"

    def side_px(self, tile_px: int) -> int:
        """Return the side at which the network sees a tile."""
        if self.input_px and self.max_zoom:
            return min(self.input_px, PATCH_PX * max(1, round(tile_px * self.max_zoom / PATCH_PX)))
        return self.input_px or tile_px

    def prepare(self, tiles: Tiles, each: Callable[..., Iterable[Any]] = map) -> Tiles:
        """Resize and crop tiles with Pillow, as the models' own libraries do.

        `each` stands for `map`, so that a pool's threads can share the work.
        """
        side = self.side_px(tiles.shape[1])
        resize_px = side if self.max_zoom else self.resize_px
        if not resize_px or {side, resize_px, *tiles.shape[1:3]} == {side}:
            return tiles
        from PIL import Image

        margin = (resize_px - side) / 2
        # An odd margin is rounded by torchvision and floored by transformers.
        start = int(margin) if self.library == "transformers" else round(margin)
        box = (start, start, start + side, start + side)
        method = Image.Resampling[self.interpolation.upper()]

        def prepare(tile: np.ndarray) -> np.ndarray:
            return np.asarray(Image.fromarray(tile).resize((resize_px,) * 2, method).crop(box))

        return np.stack(list(each(prepare, tiles)))


def resnet_spec(source: str, layers: Sequence[int]) -> Spec:
    width = sum(128 * 2**layer for layer in layers)
    described = {"library": "resnet", "source": source, "width": width, "layers": layers}
    return Spec.model_validate(described | IMAGENET_COLOURS)


def write_spec(folder: Path, spec: Spec, extra: dict[str, Any]) -> None:
    write_json(folder / SPEC_FILE, {"format_version": FORMAT_VERSION, **spec.model_dump(), **extra})


def read_spec(folder: Path) -> Spec:
    """Read the description, and see that the weights beside it are whole."""
    path = folder / SPEC_FILE
    if not path.is_file():
        raise HemilError(f"{folder} is no encoder folder: it has no {SPEC_FILE}.")
    values = read_json(path)
    if not isinstance(values, dict):
        raise damaged(folder, f"{SPEC_FILE} holds no mapping")
    check_format(path, values.get("format_version"), FORMAT_VERSION)
    try:
        spec = Spec.model_validate({"wavelets": "all", **values})  # As earlier folders were used.
    except ValidationError as error:
        keys = ", ".join(str(problem["loc"][0]) for problem in error.errors())
        raise damaged(folder, f"{SPEC_FILE} has bad values for {keys}") from None
    try:
        with safe_open(folder / WEIGHTS_FILE, "numpy"):
            return spec
    except (FileNotFoundError, SafetensorError) as error:
        raise damaged(folder, error) from None


def encoder_fingerprint(folder: Path) -> str:
    """Name what an encoder computes, in whatever precision."""
    steps = {"mean", "std", "input_px", "resize_px", "max_zoom", "interpolation"}
    steps |= {"layers", "blocks", "merge_after", "pooling"}
    if (spec := read_spec(folder)).library == "own":
        steps.add("source")  # Two functions may use the same weights otherwise.
    described = spec.model_dump_json(include=steps, exclude_defaults=True)
    key = described + hash_content(folder / WEIGHTS_FILE)
    return hashlib.sha256(key.encode()).hexdigest()[:12]


def damaged(folder: Path, cause: object) -> HemilError:
    return HemilError(
        f"The encoder in {folder} is damaged ({cause}). Copy it again, or delete it and run again."
    )
