"""Image operations on a whole batch, with other parameters for each tile.

Tiles are float RGB in [0, 1], shaped [tile, 3, side, side]. Each operation equals its namesake
in torchvision, which can only give all tiles of a batch the same parameters.
"""

import torch
from torch import Tensor


def _per_tile(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _resampling(start: Tensor, length: Tensor, side: int, out_side: int) -> Tensor:
    """Return [tile, out_side, side] weights that resize a run of pixels: bilinear, antialiased."""
    start, length = start[:, None, None], length[:, None, None]
    step = length / out_side
    source = torch.arange(side, device=start.device) + 0.5 - start
    target = (torch.arange(out_side, device=start.device)[:, None] + 0.5) * step
    weights = (1 - (source - target).abs() / step.clamp(min=1)).clamp_(min=0)
    weights *= (source > 0) & (source < length)
    return weights / weights.sum(-1, keepdim=True)


def resized_crop(tiles: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Resize each tile's box (top, left, height, width) to `side` pixels square."""
    top, left, height, width = boxes.unbind(1)
    rows = _resampling(top, height, tiles.shape[2], side)
    columns = _resampling(left, width, tiles.shape[3], side)
    return rows[:, None] @ tiles @ columns.mT[:, None]


def gaussian_blur(tiles: Tensor, sigma_px: Tensor, radius_px: int) -> Tensor:
    """Blur with a kernel of `2 * radius_px + 1` taps, mirroring the tile at its edges."""
    side = tiles.shape[-1]
    offsets = torch.arange(-radius_px, radius_px + 1, device=tiles.device)
    taps = torch.softmax(-0.5 * (offsets / sigma_px[:, None]) ** 2, dim=1)
    source = (torch.arange(side, device=tiles.device) + offsets[:, None]).abs()
    source = torch.minimum(source, 2 * (side - 1) - source)
    shifts = torch.eye(side, device=tiles.device)[source]
    weights = torch.tensordot(taps, shifts, dims=1)[:, None]
    return weights @ tiles @ weights.mT


def greyscale(tiles: Tensor) -> Tensor:
    """Return one channel of luma."""
    red, green, blue = tiles.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def adjust_brightness(tiles: Tensor, factor: Tensor) -> Tensor:
    return (tiles * _per_tile(factor)).clamp_(0, 1)


def adjust_contrast(tiles: Tensor, factor: Tensor) -> Tensor:
    mean = greyscale(tiles).mean((2, 3), keepdim=True)
    return torch.lerp(mean, tiles, _per_tile(factor)).clamp_(0, 1)


def adjust_saturation(tiles: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(greyscale(tiles), tiles, _per_tile(factor)).clamp_(0, 1)


def adjust_hue(tiles: Tensor, turns: Tensor) -> Tensor:
    """Turn each tile's hue by a share of the full circle."""
    red, green, blue = tiles.split(1, dim=1)
    value = tiles.amax(1, keepdim=True)
    chroma = value - tiles.amin(1, keepdim=True)
    sixths = torch.where(
        value == red,
        green - blue,
        torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma),
    ) / chroma.clamp(min=1e-12)
    # A channel is at `value` within one sixth of its own hue, and falls off over the next.
    own = torch.arange(0, 6, 2, device=tiles.device)[:, None, None]
    away = (sixths + 6 * _per_tile(turns)) - own
    away -= (away / 6).round_().mul_(6)
    return torch.addcmul(value, chroma, away.abs_().sub_(1).clamp_(0, 1), value=-1)
