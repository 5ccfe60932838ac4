"""What a model says of one slide and its tiles."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int64

from hemil.store.files import atomic, check_format

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Prediction:
    """An ensemble's verdict on one slide, and the tile scores behind it."""

    classes: list[str]
    predicted: str
    probabilities: Float[np.ndarray, " class"]
    fold_probabilities: Float[np.ndarray, "fold class"]
    """What each fold's model says alone, calibrated like the ensemble."""
    attention: Float[np.ndarray, " tile"]
    """Each tile's share of the pooling; it sums to 1 over the slide."""
    evidence: Float[np.ndarray, "tile class"]
    """Each tile's support for each class, from 0 to 1, on one scale for all slides."""
    coords: Int64[np.ndarray, "tile 2"] | None
    step: float | None
    flags: list[str]
    """Reasons to distrust this prediction, in words."""


def write_prediction(path: Path, prediction: Prediction) -> None:
    arrays = {key: value for key, value in vars(prediction).items() if value is not None}
    with atomic(path) as partial:
        np.savez(partial, format_version=FORMAT_VERSION, **arrays)


def read_prediction(path: Path) -> Prediction:
    with np.load(path, allow_pickle=False) as file:
        check_format(path, file["format_version"].item(), FORMAT_VERSION)
        return Prediction(
            classes=file["classes"].tolist(),
            predicted=file["predicted"].item(),
            probabilities=file["probabilities"],
            fold_probabilities=file["fold_probabilities"],
            attention=file["attention"],
            evidence=file["evidence"],
            coords=file.get("coords"),
            step=file["step"].item() if "step" in file else None,
            flags=file["flags"].tolist(),
        )
