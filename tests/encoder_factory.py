"""Tiles, slides and small encoders for the tests of embedding."""

import numpy as np
import pytest
import tifffile

from hemil.config import EncoderSettings
from hemil.encode import SlideTiles, fetch_encoder
from hemil.errors import HemilError
from hemil.slide import TileGrid


def fetch(folder, **entry):
    fetch_encoder(EncoderSettings.model_validate(entry), folder)
    return folder


def fetch_or_skip(folder, **entry):
    try:
        return fetch(folder, **entry)
    except HemilError as error:
        if "out of reach" not in str(error):
            raise
        pytest.skip("needs the Hugging Face hub")


def tiny_vit(folder, architecture="vit_small_patch16_224", **arguments):
    """Write an untrained transformer as the hub would have it, and return its folder's name."""
    import timm
    import torch

    torch.manual_seed(0)
    arguments = {"embed_dim": 48, "num_heads": 2, "depth": 10, **arguments}
    model = timm.create_model(architecture, **arguments)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("bias") or "norm" in name:
                weight += 0.1 * torch.randn_like(weight)
    timm.models.save_for_hf(model, str(folder), model_args=arguments, safe_serialization=True)
    return str(folder)


def cosines(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def drawn_tiles(n_tiles, side, seed=0):
    """Blotches around a colour of each tile's own, so that no two have like features."""
    random = np.random.default_rng(seed)
    blotches = random.integers(-50, 50, (n_tiles, side // 4, side // 4, 3))
    colours = random.integers(50, 205, (n_tiles, 1, 1, 3))
    return (blotches + colours).repeat(4, axis=1).repeat(4, axis=2).astype(np.uint8)


def write_strip(path, tiles, seed=0):
    """Write tiles side by side without loss. Return the slide, shuffled, and its rows' tiles."""
    side = tiles.shape[1]
    tifffile.imwrite(path, np.hstack(tiles), tile=(side, side), compression="zlib")
    order = np.random.default_rng(seed).permutation(len(tiles))
    coords = np.stack([order * side, np.zeros_like(order)], axis=1)
    return SlideTiles(path, 0.5, TileGrid(coords, side, side)), tiles[order]
