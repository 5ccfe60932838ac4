"""Small cohorts of bags whose label is a few neighbouring tiles that are shifted."""

import numpy as np

from hemil import mil
from hemil.config import AggregatorSettings, MaskSettings, TileSettings
from hemil.store import Bag, write_bag

N_FEATURES = 8
STEP = 256
LESION = slice(0, 4)


def settings_of(**entry):
    return AggregatorSettings.model_validate(entry)


def planted_bag(rng, label, n_tiles=12, shift=5.0):
    """Class 0 is noise; class c > 0 has feature c raised in its first tiles."""
    features = rng.normal(size=(n_tiles, N_FEATURES))
    features[LESION, label] += shift * (label > 0)
    coords = np.stack(np.divmod(np.arange(n_tiles), 2), axis=1) * STEP
    return Bag((3 * features + 10).astype(np.float32), coords, STEP)


def planted_slides(folder, classes, n_slides, seed=0, **bag):
    rng, slides = np.random.default_rng(seed), []
    for number in range(n_slides):
        label, name = number % len(classes), f"s{number:03d}"
        write_bag(folder / f"{name}.zarr", planted_bag(rng, label, **bag))
        slides.append(mil.TrainingSlide(name, name, classes[label], None, folder / f"{name}.zarr"))
    return slides


def train(folder, entry, slides, classes, fold=0, n_folds=2, **keywords):
    """Train one fold, which validates on its own run of the slides."""
    size = len(slides) // n_folds
    val = slides[fold * size : (fold + 1) * size]
    out = folder / f"fold{fold}"
    mil.train_fold(
        AggregatorSettings.model_validate(entry),
        [slide for slide in slides if slide not in val],
        val,
        classes,
        seed=fold,
        out=out,
        checkpoint=folder / "checkpoint",
        **keywords,
    )
    return out


def save(folder, entry, folds, classes, positive, encoder=None):
    mil.save_model(
        folds,
        folder,
        settings=AggregatorSettings.model_validate(entry),
        classes=classes,
        positive=positive,
        encoder_name="toy",
        encoder=encoder,
        tiles=TileSettings(size_px=96),
        mask=MaskSettings(),
        colour_rule="stored",
    )
    return folder
