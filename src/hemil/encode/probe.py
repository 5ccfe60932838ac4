"""Two drawn tiles, to check that two forms of one network agree."""

import logging

import numpy as np
from PIL import Image

from hemil.encode.spec import Features, Spec, Tiles

logger = logging.getLogger(__name__)

GLASS, EOSIN, HAEMATOXYLIN = (242, 241, 243), (226, 150, 190), (84, 52, 132)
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
