"""Training a model on stored bags in one process, without the workflow."""

from pathlib import Path

import numpy as np

from hemil import mil
from hemil.config import AggregatorSettings, EvaluationSettings, MaskSettings, TileSettings
from hemil.mil.folds import partition
from hemil.outcomes import Classes
from hemil.slide import COLOUR_RULE

CLASSES = ["normal", "tumor"]
TUMOR = Classes(name="label", classes=CLASSES, positive="tumor")
N_FOLDS = 5


def train_ensemble(
    kind: str, slides: list[mil.TrainingSlide], folder: Path, seed: int, n_trained: int = N_FOLDS
) -> mil.Model:
    """Return the ensemble of the first `n_trained` folds."""
    settings = AggregatorSettings.model_validate(kind)
    parts = partition(
        [s.patient_id for s in slides], TUMOR.encode([s.outcome for s in slides]), N_FOLDS, seed
    )
    folds = [folder / f"fold-{fold}" for fold in range(n_trained)]
    for fold, out in enumerate(folds):
        train, val = (list(np.compress(held, slides)) for held in (parts != fold, parts == fold))
        keywords = {"seed": N_FOLDS * seed + fold, "out": out, "checkpoint": folder / "checkpoint"}
        mil.train_fold(settings, TUMOR, train, val, **keywords)
    mil.save_model(
        folds,
        folder / "model",
        settings=settings,
        task=TUMOR,
        evaluation=EvaluationSettings(),
        encoder_name="imported",
        encoder=None,
        tiles=TileSettings(),
        mask=MaskSettings(),
        colour_rule=COLOUR_RULE,
    )
    return mil.load_model(folder / "model")
