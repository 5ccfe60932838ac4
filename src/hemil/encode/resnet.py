"""ResNet50 (He et al. 2016), with torchvision's strides and weight names.

This is its one definition. It is written against a few operations, so that torch can train it and
OpenVINO can run it without either importing the other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from hemil.config.recipes import IMAGENET_COLOURS
from hemil.encode.spec import Spec

BLOCKS = {1: 3, 2: 4, 3: 6, 4: 3}
NORM_EPSILON = 1e-5

T = TypeVar("T")


@dataclass(frozen=True)
class Conv:
    """A convolution with no bias, padded to keep the size, and the batch norm after it."""

    name: str
    norm: str
    n_in: int
    n_out: int
    kernel: int = 1
    stride: int = 1


@dataclass(frozen=True)
class Block:
    """relu(expand(relu(mix(relu(reduce(x))))) + shortcut(x)); no shortcut means x itself."""

    reduce: Conv
    mix: Conv
    expand: Conv
    shortcut: Conv | None


STEM = Conv("conv1", "bn1", 3, 64, kernel=7, stride=2)


class Operations(Protocol[T]):
    """What a runtime provides, on its own kind of NCHW tensor."""

    def conv(self, x: T, conv: Conv) -> T: ...
    def relu(self, x: T) -> T: ...
    def add(self, x: T, y: T) -> T: ...
    def max_pool(self, x: T) -> T:
        """3 x 3, with stride 2 and padding 1."""

    def means(self, maps: list[T]) -> T:
        """Each channel's mean over the image, all maps side by side."""


def width(layer: int) -> int:
    return 128 * 2**layer


def blocks(layer: int) -> Iterator[Block]:
    n_out, n_mid = width(layer), width(layer) // 4
    n_in, stride = (STEM.n_out, 1) if layer == 1 else (width(layer - 1), 2)
    for index in range(BLOCKS[layer]):
        at = f"layer{layer}.{index}"
        shortcut = Conv(f"{at}.downsample.0", f"{at}.downsample.1", n_in, n_out, stride=stride)
        yield Block(
            Conv(f"{at}.conv1", f"{at}.bn1", n_in, n_mid),
            Conv(f"{at}.conv2", f"{at}.bn2", n_mid, n_mid, kernel=3, stride=stride),
            Conv(f"{at}.conv3", f"{at}.bn3", n_mid, n_out),
            shortcut if index == 0 else None,
        )
        n_in, stride = n_out, 1


def convs(layers: Sequence[int]) -> Iterator[Conv]:
    """Yield every convolution up to the last of `layers`."""
    yield STEM
    for layer in range(1, max(layers) + 1):
        for block in blocks(layer):
            yield from filter(None, vars(block).values())


def features(ops: Operations[T], x: T, layers: Sequence[int]) -> T:
    """Return the pooled `layers` of normalised images."""
    x = ops.max_pool(ops.relu(ops.conv(x, STEM)))
    maps = []
    for layer in range(1, max(layers) + 1):
        for block in blocks(layer):
            y = ops.relu(ops.conv(x, block.reduce))
            y = ops.relu(ops.conv(y, block.mix))
            y = ops.conv(y, block.expand)
            x = ops.relu(ops.add(y, ops.conv(x, block.shortcut) if block.shortcut else x))
        if layer in layers:
            maps.append(x)
    return ops.means(maps)


def resnet_spec(source: str, layers: Sequence[int]) -> Spec:
    return Spec.model_validate(
        {
            "library": "resnet",
            "source": source,
            "width": sum(map(width, layers)),
            "layers": layers,
            **IMAGENET_COLOURS,
        }
    )
