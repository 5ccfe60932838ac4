"""Drawn tiles, bags and random weights to try devices on. Nothing is downloaded."""

from pathlib import Path

import numpy as np
import torch

from hemil.config import EncoderSettings
from hemil.config.recipes import DINO
from hemil.demo import draw_slide
from hemil.encode import fetch_encoder
from hemil.encode.spec import Tiles
from hemil.mil import TrainingSlide
from hemil.store import Bag, write_bag

CLASSES = ["normal", "tumor"]
N_BAGS = 8
BAG_SIDE = 17  # Tiles. Smaller bags would not be trained on in bfloat16.
N_FEATURES = 256


def draw_tiles(n_tiles: int, side_px: int) -> Tiles:
    """Return tiles from the middle of a drawn slide."""
    random = np.random.default_rng(0)
    pixels, _ = draw_slide(random, has_tumour=True)
    middle = (np.array(pixels.shape[:2]) - side_px) // 2
    corners = middle + random.integers(-150, 150, (n_tiles, 2))
    return np.stack([pixels[y : y + side_px, x : x + side_px] for y, x in corners])


def draw_bag(side: int, label: int, seed: int) -> Bag:
    """Return a square of tiles of noise. In class 1, its first row stands out."""
    coords = np.argwhere(np.ones((side, side)))
    features = np.random.default_rng(seed).standard_normal((len(coords), N_FEATURES), np.float32)
    features[:side, :4] += 3 * label
    return Bag(features, coords, 1)


def write_bags(folder: Path) -> list[TrainingSlide]:
    slides = [
        TrainingSlide(str(n), str(n), CLASSES[n % 2], None, folder / f"{n}.zarr")
        for n in range(N_BAGS)
    ]
    for n, slide in enumerate(slides):
        write_bag(slide.bag, draw_bag(BAG_SIDE, n % 2, seed=n))
    return slides


def write_encoder(folder: Path) -> Path:
    """Write the default encoder's network with random weights."""
    import timm

    torch.manual_seed(0)
    source = folder / "random"
    model = timm.create_model("vit_small_patch16_224.dino")
    timm.models.save_for_hf(model, str(source), safe_serialization=True)
    fetch_encoder(
        EncoderSettings.model_validate({"kind": DINO, "model": str(source)}), folder / DINO
    )
    return folder / DINO
