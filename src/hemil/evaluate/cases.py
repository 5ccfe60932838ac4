"""One model's verdicts on labelled slides, and the same by patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from hemil.store import Row


@dataclass(frozen=True)
class Cases:
    """Slides or patients, in the order of their ids. Classes are numbered as in the study."""

    ids: np.ndarray
    patient_ids: np.ndarray
    labels: Int[np.ndarray, " case"]
    predicted: Int[np.ndarray, " case"]
    probabilities: Float[np.ndarray, "case class"]

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def from_rows(cls, rows: Sequence[Row], classes: Sequence[str]) -> Self:
        """Gather rows of a table of predictions."""
        rows = sorted(rows, key=lambda row: row["slide_id"])
        number = {name: index for index, name in enumerate(classes)}
        columns = [f"p_{name}" for name in classes]
        return cls(
            np.array([row["slide_id"] for row in rows]),
            np.array([row["patient_id"] for row in rows]),
            np.array([number[row["label"]] for row in rows]),
            np.array([number[row["predicted"]] for row in rows]),
            np.array([[float(row[column]) for column in columns] for row in rows]),
        )

    def take(self, which: np.ndarray) -> Self:
        return type(self)(*(array[which] for array in vars(self).values()))


def number_patients(patient_ids: Sequence[str] | np.ndarray) -> tuple[np.ndarray, int]:
    """Return each case's patient as a number from 0, and how many patients there are."""
    names, numbers = np.unique(patient_ids, return_inverse=True)
    return numbers, len(names)


def by_patient(
    slides: Cases,
    *,
    positive: int | None,
    threshold: float | None,
    any_slide: bool,
    shares: Sequence[float] | float = 1,
) -> Cases:
    """Merge each patient's slides into one case.

    With `any_slide`, for two classes, a patient is positive if any slide is, and has the highest
    slide's probability. Otherwise probabilities are averaged, and a patient whose slides have
    different labels is left out, having no label.
    """
    slides = slides.take(np.argsort(slides.patient_ids, kind="stable"))
    ids, starts, counts = np.unique(slides.patient_ids, return_index=True, return_counts=True)

    def highest(values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, starts)

    def agree(values: np.ndarray) -> np.ndarray:
        return highest(values) == np.minimum.reduceat(values, starts)

    if any_slide and positive is not None:
        labels, predicted = (
            np.where(highest(classes == positive), positive, 1 - positive)
            for classes in (slides.labels, slides.predicted)
        )
        top = highest(slides.probabilities[:, positive])[:, None]
        return Cases(ids, ids, labels, predicted, np.where(np.arange(2) == positive, top, 1 - top))

    probabilities = np.add.reduceat(slides.probabilities, starts) / counts[:, None]
    if positive is None or threshold is None:
        called = (probabilities / np.asarray(shares)).argmax(axis=1)
    else:
        called = np.where(probabilities[:, positive] >= threshold, positive, 1 - positive)
    # Out-of-fold slides may have had a threshold of their own, so unanimous slides decide.
    predicted = np.where(agree(slides.predicted), slides.predicted[starts], called)
    patients = Cases(ids, ids, slides.labels[starts], predicted, probabilities)
    return patients.take(agree(slides.labels))
