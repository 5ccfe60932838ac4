"""Train each aggregator on labels that mean nothing; count how often the interval covers 0.5.

This checks the whole chain: choosing epochs, calibrating, pooling the folds, and the bootstrap.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from hemil import mil
from hemil.config import AggregatorSettings, EvaluationSettings
from hemil.config.aggregators import KINDS
from hemil.mil.folds import RECORD_FILE
from hemil.outcomes import Classes
from hemil.outcomes.predictions import Predictions
from hemil.store import Bag, read_json, write_bag

CLASSES = ["no", "yes"]
TASK = Classes(name="label", classes=CLASSES, positive="yes")
N_SLIDES, N_FOLDS = 40, 2
# The default training, but with epochs of one pass and narrow layers, to be quick.
QUICK = {"min_draws": 0, "epochs": 10}


def draw_slides(folder: Path, rng: np.random.Generator) -> list[mil.TrainingSlide]:
    """Each slide has a look of its own, which a model can memorise. Classes alternate."""
    slides = []
    for number in range(N_SLIDES):
        features = rng.normal(size=(12, 16)) + rng.normal(size=16)
        coords = np.stack(np.divmod(np.arange(12), 3), axis=1)
        path = folder / f"{number}.zarr"
        write_bag(path, Bag(features.astype(np.float32), coords, step=1))
        slides.append(mil.TrainingSlide(str(number), str(number), CLASSES[number % 2], None, path))
    return slides


def out_of_fold_auc(kind: str, slides: list[mil.TrainingSlide], folder: Path) -> list[float]:
    """Return the AUC, that at the saved epochs, whether the interval covers 0.5, and p < 0.05."""
    options = {} if kind in ("gat", "linear", "mean", "max") else {"width": 32}
    settings = AggregatorSettings.model_validate({"kind": kind, "options": options, **QUICK})
    folds, size = [folder / f"fold-{number}" for number in range(N_FOLDS)], N_SLIDES // N_FOLDS
    for number, out in enumerate(folds):
        val = slides[number * size : (number + 1) * size]
        train = [slide for slide in slides if slide not in val]
        mil.train_fold(settings, TASK, train, val, seed=number, out=out, checkpoint=folder / "c")
    slide_ids, _, outputs = mil.out_of_fold(folds, TASK)
    ids, p = (
        np.array(slide_ids, int),
        mil.calibrate(folds, TASK, EvaluationSettings()).scores(outputs),
    )
    cases = Predictions(ids, ids, ids % 2, p, {"predicted": np.array(CLASSES)[p.argmax(1)]})
    metrics = TASK.metrics(cases)
    plain = metrics.estimates(n_resamples=2000, seed=0)["auc"]
    value, low, high = metrics.widened("auc", plain, metrics.influence().widening(0.5))
    histories = [read_json(fold / RECORD_FILE)["history"] for fold in folds]
    saved = np.mean([row["val_auc"] for history in histories for row in history if row["chosen"]])
    p_value = metrics.influence().p_above(0.5, out_of_fold=True)
    return [value, saved, low <= 0.5 <= high, p_value < 0.05]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--kinds", nargs="+", default=list(KINDS))
    args = parser.parse_args()
    torch.set_num_threads(1)
    found: dict[str, list[list[float]]] = {kind: [] for kind in args.kinds}
    for trial in range(args.trials):
        with tempfile.TemporaryDirectory() as scratch:
            slides = draw_slides(Path(scratch), np.random.default_rng(trial))
            for kind, estimates in found.items():
                estimates.append(out_of_fold_auc(kind, slides, Path(scratch)))
    print("kind", "auc", "auc_at_saved_epoch", "covers_chance", "p_below_0.05", sep="\t")
    for kind, trials in found.items():
        errors = np.std(trials, axis=0) / np.sqrt(len(trials))
        pairs = zip(np.mean(trials, axis=0), errors, strict=True)
        print(kind, *(f"{mean:.3f} +- {error:.3f}" for mean, error in pairs), sep="\t")


if __name__ == "__main__":
    main()
