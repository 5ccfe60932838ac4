"""A network is only sped up in ways that leave its features alone."""

import copy

import pytest
import torch
from encoder_factory import cosines, drawn_tiles
from torch import nn

from hemil.encode import Network
from hemil.encode.runners.fast_form import fastest_form, run
from hemil.encode.spec import resnet_spec

TILES = torch.from_numpy(drawn_tiles(4, 16))


class Small(nn.Module):
    def __init__(self, offset=0.0, bypass=0.0):
        super().__init__()
        self.offset, self.bypass = offset, bypass
        self.conv, self.norm, self.linear = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(8, 8)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.2, 2)

    def forward(self, images):
        x = self.conv(images)
        features = self.linear((self.norm(x) + self.bypass * x).mean((2, 3)))
        return features + self.offset - self.offset


@pytest.mark.parametrize(
    ("quirk", "dtype", "folded"),
    [
        ({}, torch.bfloat16, True),
        ({"offset": 32.0}, torch.float16, True),
        ({"offset": 4096.0}, torch.float32, True),
        ({"bypass": 1.0}, torch.float32, False),
    ],
)
def test_the_first_form_that_keeps_the_features_is_chosen(quirk, dtype, folded):
    torch.manual_seed(0)
    plain = Network(Small(**quirk), resnet_spec("small", [1])).eval()
    dtypes = [torch.bfloat16, torch.float16, torch.float32]

    network, chosen = fastest_form(lambda: copy.deepcopy(plain), dtypes, TILES[:2])

    assert (chosen, isinstance(network.body.norm, nn.Identity)) == (dtype, folded)
    expected = plain(plain.normalise(TILES)).detach()
    assert cosines(run(network, chosen, TILES), expected).min() >= 0.999
