"""Taking a batch of tiles apart into its two stains (Eq. 6 to 8), and staining it anew."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hemil.slide.stains import densities

Images = Float[Tensor, "tile 3 side side"]
Stains = Float[Tensor, "tile 2 3"]


def _amounts(tiles: Images, stains: Stains) -> Float[Tensor, "tile pixel 2"]:
    # Eq. 6, with black read as one grey level, as when the matrix was fitted.
    return densities(tiles.clamp(min=1 / 255).log_().neg_().flatten(2).mT, stains)


def one_stain(tiles: Images, stains: Stains, which: Int[Tensor, " tile"]) -> Images:
    """Eq. 8: haematoxylin (0) or eosin (1) alone, as one grey channel three times."""
    amount = torch.take_along_dim(_amounts(tiles, stains), which[:, None, None], dim=2)
    return amount.neg_().exp_().reshape(len(tiles), 1, *tiles.shape[2:]).expand_as(tiles)


def restain(tiles: Images, stains: Stains, new_stains: Stains) -> Images:
    """Swap each tile's stain vectors for others. What the two stains do not explain stays."""
    change = (stains - new_stains).mT @ _amounts(tiles, stains).mT
    return change.exp_().view(tiles.shape).mul_(tiles).clamp_(max=1)
