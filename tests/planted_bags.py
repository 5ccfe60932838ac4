"""Small cohorts of bags whose label is a few neighbouring tiles that are shifted."""

import numpy as np

from hemil import mil
from hemil.config import AggregatorSettings, EvaluationSettings, MaskSettings, TileSettings
from hemil.mil.aggregator import Examples
from hemil.mil.selection import Selection
from hemil.outcomes import Classes, Task
from hemil.outcomes.loss import Labels, loss_of
from hemil.outcomes.patients import patient_weights
from hemil.store import Bag, write_bag

N_FEATURES = 8
STEP = 256
LESION = slice(0, 4)


def settings_of(**entry):
    return AggregatorSettings.model_validate(entry)


def task_of(classes):
    """A task stands for itself. Of two classes, the one that is not `normal` is positive."""
    if isinstance(classes, Task):
        return classes
    positive = min(set(classes) - {"normal"}) if len(classes) == 2 else None
    return Classes(name="label", classes=classes, positive=positive)


def labels_of(y, patients=None, task=None):
    """Return the labels and their loss. By default `y` numbers classes."""
    task = task or Classes(name="label", classes=[str(n) for n in range(max(y.max() + 1, 2))])
    patients = np.arange(len(y)).astype(str) if patients is None else np.array(patients)
    weights = patient_weights(patients)
    loss = loss_of(task)(task, y, weights)
    return Labels(loss.label(y), patients, weights), loss


def examples_of(tiles, y, patients=None, task=None):
    return Examples(tiles.__getitem__, *labels_of(y, patients, task))


def selection_of(settings, y, halves, epochs, branch=None):
    labels, loss = labels_of(y)
    selection = Selection(settings, loss, labels, halves, branch)
    for logits in epochs:
        selection.add(logits)
    return selection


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
        task_of(classes),
        [slide for slide in slides if slide not in val],
        val,
        seed=fold,
        out=out,
        checkpoint=folder / "checkpoint",
        **keywords,
    )
    return out


def save(folder, entry, folds, classes, encoder=None, refit=None):
    mil.save_model(
        folds,
        folder,
        settings=AggregatorSettings.model_validate(entry),
        task=task_of(classes),
        evaluation=EvaluationSettings(),
        refit=refit,
        encoder_name="toy",
        encoder=encoder,
        tiles=TileSettings(size_px=96),
        mask=MaskSettings(),
        colour_rule="stored",
    )
    return folder
