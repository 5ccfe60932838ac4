"""The ResNet50 as a torch module, which spares the slow import of torchvision."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from hemil.encode import resnet
from hemil.encode.libraries.common import load_weights, save_weights
from hemil.encode.spec import Spec


class ResNet(nn.Module):
    """Maps normalised images to the means of `layers`. Its weight names are torchvision's."""

    def __init__(self, layers: Sequence[int]) -> None:
        super().__init__()
        self.layers = tuple(layers)
        for conv in resnet.convs(layers):
            shape = (conv.n_in, conv.n_out, conv.kernel, conv.stride, conv.kernel // 2)
            self._place(conv.name, nn.Conv2d(*shape, bias=False))
            self._place(conv.norm, nn.BatchNorm2d(conv.n_out, resnet.NORM_EPSILON))

    def _place(self, name: str, module: nn.Module) -> None:
        *path, last = name.split(".")
        parent: nn.Module = self
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, nn.Module())
            parent = parent.get_submodule(part)
        parent.add_module(last, module)

    def forward(self, images: Tensor) -> Tensor:
        return resnet.features(self, images, self.layers)

    def conv(self, x: Tensor, conv: resnet.Conv) -> Tensor:
        return self.get_submodule(conv.norm)(self.get_submodule(conv.name)(x))

    def relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x.add_(y)

    def max_pool(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(x, 3, stride=2, padding=1)

    def means(self, maps: list[Tensor]) -> Tensor:
        return torch.cat([x.mean(dim=(2, 3), dtype=torch.float32) for x in maps], dim=1)


def random_resnet(layers: Sequence[int], seed: int) -> ResNet:
    """He initialisation, with each block starting as the identity, as SimSiam has it."""
    with torch.random.fork_rng(devices=[]):
        module = ResNet(layers)
    generator = torch.Generator().manual_seed(seed)
    for name, weight in module.named_parameters():
        if weight.ndim == 4:
            nn.init.kaiming_normal_(
                weight, mode="fan_out", nonlinearity="relu", generator=generator
            )
        elif name.endswith("bn3.weight"):
            nn.init.zeros_(weight)
    return module


def build(folder: Path, spec: Spec) -> nn.Module:
    module = ResNet(spec.layers)
    load_weights(module, folder)
    return module


save = save_weights
