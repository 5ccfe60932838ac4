"""Classes with no order: a subtype, a mutation, tumour or not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hemil.outcomes.classes.calibration import ClassCalibration
from hemil.outcomes.patients import Ids
from hemil.outcomes.task import Columns, Outputs, Task


class Classes(Task):
    """`y` numbers the classes in their order here. Outputs are logits, scores probabilities."""

    kind: str = "classes"
    column: str | None = None
    """The sheet's column, where it is not the name."""
    classes: list[str]
    positive: str | None = None
    """The positive one of two classes; `None` beyond two."""
    sensitivity: float | None = None
    """What the threshold is chosen to reach."""

    metric = "auc"
    chance = 0.5

    @property
    def positive_index(self) -> int | None:
        return None if self.positive is None else self.classes.index(self.positive)

    @property
    def score_columns(self) -> list[str]:
        return [f"p_{name}" for name in self.classes]

    @property
    def prediction_columns(self) -> list[str]:
        return ["predicted", *self.score_columns]

    def encode(self, outcomes: Sequence[Any]) -> np.ndarray:
        number = {name: index for index, name in enumerate(self.classes)}
        return np.array([number[name] for name in outcomes], np.int64)

    def decode(self, y: np.ndarray) -> Columns:
        return {"label": np.array(self.classes)[y]}

    def calibrate(
        self,
        outputs: Outputs,
        y: np.ndarray,
        patient_ids: Ids,
        *,
        coverage: float = 0.9,
        call: str | None = None,
    ) -> ClassCalibration:
        return ClassCalibration.fit(self, outputs, y, np.asarray(patient_ids), coverage, call)

    def load_calibration(self, saved: dict[str, Any]) -> ClassCalibration:
        return ClassCalibration.from_json(self, saved)
