"""What a model says of one slide and its tiles."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int64

from hemil.store.files import atomic, check_format

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Prediction:
    """An ensemble's prediction for one slide, and the tile scores behind it."""

    classes: list[str]
    """Empty for a value or a risk."""
    predicted: str | float
    """The class, the value or the risk."""
    scores: Float[np.ndarray, " score"]
    """Calibrated: each class's probability, or else the value or the risk."""
    fold_scores: Float[np.ndarray, "fold score"]
    """What each fold's model says alone, calibrated like the ensemble."""
    attention: Float[np.ndarray, " tile"]
    """Each tile's share of the pooling; it sums to 1 over the slide."""
    evidence: Float[np.ndarray, "tile name"]
    """Each tile's support for each of `evidence_names`: 0 to 1, on one scale for all slides."""
    coords: Int64[np.ndarray, "tile 2"] | None
    step: float | None
    flags: list[str]
    """Reasons to distrust this prediction, in words."""
    values: dict[str, str | float] = field(default_factory=dict)
    """The slide's columns in the table of predictions. Format 1 has none."""
    signed: bool = False
    """Whether the evidence is for what lowers and raises a grade, a value or a risk."""
    screened: Bool[np.ndarray, " tile"] | None = None
    """The tiles whose features were only estimated."""

    @property
    def probabilities(self) -> Float[np.ndarray, " class"]:
        return self.scores[: len(self.classes)]

    @property
    def evidence_names(self) -> list[str]:
        return ["lowers", "raises"] if self.signed else self.classes


def write_prediction(path: Path, prediction: Prediction) -> None:
    parts = vars(prediction) | {"values": json.dumps(prediction.values)}
    arrays: dict[str, Any] = {key: value for key, value in parts.items() if value is not None}
    with atomic(path) as partial:
        np.savez(partial, format_version=FORMAT_VERSION, **arrays)


def read_prediction(path: Path) -> Prediction:
    with np.load(path, allow_pickle=False) as file:
        saved = {key.replace("probabilities", "scores"): file[key] for key in file}
    check_format(path, saved.pop("format_version").item(), FORMAT_VERSION)
    for key in saved.keys() & {"classes", "predicted", "step", "flags", "signed"}:
        saved[key] = saved[key].tolist()
    saved["values"] = json.loads(str(saved.get("values", "{}")))
    return Prediction(coords=saved.pop("coords", None), step=saved.pop("step", None), **saved)
