"""Two drawn tiles, to check that two forms of one network agree."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hemil.encode.spec import Spec

GLASS, EOSIN, HAEMATOXYLIN = (242, 241, 243), (226, 150, 190), (84, 52, 132)


def probe_tiles(spec: Spec) -> Tensor:
    """Return a tile like tissue, and one of bare glass, where rounding errors do not cancel."""
    side = spec.input_px or 128
    random = np.random.default_rng(0)
    cells = random.choice([GLASS, EOSIN, HAEMATOXYLIN], (side // 6, side // 6), p=[0.2, 0.6, 0.2])
    coarse = torch.from_numpy(cells).float().permute(2, 0, 1)[None]
    tissue = functional.interpolate(coarse, (side, side), mode="bicubic")[0].permute(1, 2, 0)
    tiles = torch.stack([tissue, torch.tensor(GLASS).expand_as(tissue)])
    noise = torch.from_numpy(random.integers(-2, 3, tiles.shape))
    return (tiles + noise).clamp(0, 255).to(torch.uint8)


def agreement(features: Tensor, reference: Tensor) -> float:
    """Return the lowest cosine over the tiles; NaN if any feature is not finite."""
    return functional.cosine_similarity(features.double(), reference.double()).min().item()
