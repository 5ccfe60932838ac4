"""torchvision's ResNet50, cut after the last layer that is pooled."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.models import resnet50

from hemil.encode.libraries.common import load_weights, save_weights
from hemil.encode.spec import Spec


class ResNet(nn.ModuleDict):
    """Maps normalised images to the means of `layers`. Its weights are yet to be set."""

    def __init__(self, layers: Sequence[int]) -> None:
        with torch.device("meta"):
            parts = list(resnet50().named_children())
        super().__init__(dict(parts[: 4 + max(layers)]))
        self.pooled = [f"layer{layer}" for layer in layers]
        self.to_empty(device="cpu")

    def forward(self, x: Tensor) -> Tensor:
        means = []
        for name, part in self.items():
            x = part(x)
            if name in self.pooled:
                means.append(x.mean(dim=(2, 3), dtype=torch.float32))
        return torch.cat(means, dim=1)


def random_resnet(layers: Sequence[int], seed: int) -> ResNet:
    """He initialisation, with each block starting as the identity, as SimSiam has it."""
    module, generator = ResNet(layers), torch.Generator().manual_seed(seed)
    for name, part in module.named_modules():
        if isinstance(part, nn.Conv2d):
            nn.init.kaiming_normal_(part.weight, 0, "fan_out", "relu", generator)
        elif isinstance(part, nn.BatchNorm2d):
            part.reset_parameters()
            nn.init.constant_(part.weight, not name.endswith("bn3"))
    return module


def build(folder: Path, spec: Spec) -> nn.Module:
    module = ResNet(spec.layers)
    load_weights(module, folder)
    return module


save = save_weights
