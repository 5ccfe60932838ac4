"""Drawn tiles, to fit a faster form of a network and to check that it agrees."""

import io
import logging

import numpy as np
from PIL import Image

from hemil.encode.spec import Features, Spec, Tiles

logger = logging.getLogger(__name__)

GLASS, EOSIN, HAEMATOXYLIN = (242, 241, 243), (226, 150, 190), (84, 52, 132)
STAIN_DENSITIES = ((0.65, 0.8, 0.35), (0.25, 0.8, 0.4))
# Half the error that is promised, since real tiles vary more than these two.
PROBE_COSINE = 0.9995


def probe_tiles(spec: Spec) -> Tiles:
    """Return a tile like tissue, and one of bare glass, where rounding errors do not cancel."""
    side = spec.input_px or 128
    random = np.random.default_rng(0)
    cells = random.choice([GLASS, EOSIN, HAEMATOXYLIN], (side // 6, side // 6), p=[0.2, 0.6, 0.2])
    tissue = Image.fromarray(cells.astype(np.uint8)).resize((side, side), Image.Resampling.BICUBIC)
    tiles = np.stack([np.asarray(tissue), np.full((side, side, 3), GLASS)])
    return (tiles + random.integers(-2, 3, tiles.shape)).clip(0, 255).astype(np.uint8)


def drawn_tissue(n_tiles: int, side: int, seed: int) -> Tiles:
    """Return tiles of blobs and fibres, in many strengths and hues of H&E."""
    random, tiles = np.random.default_rng(seed), []

    def field(n_across: int) -> np.ndarray:
        shape = n_across, max(2, int(n_across * random.uniform(0.6, 1)))
        noise = Image.fromarray(random.standard_normal(shape, np.float32))
        return np.asarray(noise.resize((scanned, scanned), Image.Resampling.BICUBIC))

    for _ in range(n_tiles):
        n, scanned = int(random.integers(14, 48)), int(random.choice([96, 96, side]))
        nuclei = (1.5 * (field(n) + 0.3 * field(4) - random.uniform(-0.2, 1.3))).clip(0, 1)
        fibres = 0.3 * (field(4) + field(n // 2)) + 0.25 * field(n) + 0.15 * field(2 * n)
        stains = [nuclei * (1 + 0.3 * field(2 * n)) + 0.1, fibres + random.uniform(0.3, 1.2)]
        amounts = np.stack(stains, axis=-1).clip(0, 1.5) * random.uniform([0.4, 0.2], [1.8, 1])
        density = amounts @ random.normal(STAIN_DENSITIES, 0.07)
        pixels = random.normal(245 * np.exp(-density), 3).clip(0, 255).astype(np.uint8)
        stored = io.BytesIO()
        image = Image.fromarray(np.rot90(pixels, int(random.integers(4))))
        image.save(stored, "JPEG", quality=int(random.integers(70, 96)))
        tiles.append(np.asarray(Image.open(stored).resize((side, side), Image.Resampling.BICUBIC)))
    return np.stack(tiles)


def agreement(features: Features, reference: Features) -> float:
    """Return the lowest cosine over the tiles; NaN if any feature is not finite."""
    a, b = features.astype(np.float64), reference.astype(np.float64)
    with np.errstate(invalid="ignore"):
        cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    return float(cosines.min())


def keeps_features(form: object, features: Features, reference: Features) -> bool:
    """Whether a fast form may be used. Some weights are sensitive to rounding, and some not."""
    cosine = agreement(features, reference)
    if not (kept := cosine >= PROBE_COSINE):
        logger.info(f"Not using {form}, which moves features to a cosine of {cosine:.4f}.")
    return kept
