"""How grades are shown: as classes, but for what the order adds."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hemil.outcomes.classes import plots
from hemil.outcomes.classes.calibration import ClassCalibration
from hemil.outcomes.classes.figures import ClassFigures
from hemil.outcomes.figures import Figures, Plot, Row
from hemil.wording import listed

if TYPE_CHECKING:
    from pandas import DataFrame


class OrdinalFigures(ClassFigures):
    metric_word = "kappa"
    metric_meaning = (
        "Kappa is agreement beyond chance, in which a call two grades off costs four times as "
        "much as one off: 0 is guessing, 1 is perfect."
    )
    plots_caption = (
        "Confusion has the grades in order, so near misses lie beside the diagonal. In the "
        "curves each grade is set against the rest, in the colours of the ROC legend."
    )
    evidence_meaning = Figures.evidence_meaning

    @property
    def title(self) -> str:
        return f"{self.task.name}: grading as {listed(self.task.classes)}"

    @property
    def metric_names(self) -> dict[str, str]:
        own = {"kappa": "Quadratic kappa", "mae": "Mean error in grades"}
        return own | super().metric_names

    @property
    def side_metrics(self) -> list[str]:
        return ["mae", "auc"]

    def _distances(self, cases: "DataFrame") -> np.ndarray:
        return abs(self.task.encode(cases["label"]) - self.task.encode(cases["predicted"]))

    def limiting_counts(self, cases: "DataFrame") -> dict[str, int]:
        """A rare grade at one end hardly moves kappa."""
        commonest = cases["label"].mode()[0]
        return {f"outside {commonest}": cases["patient_id"][cases["label"] != commonest].nunique()}

    def tally(self, cases: "DataFrame") -> str:
        right, near, far = np.bincount(self._distances(cases).clip(max=2), minlength=3)
        return (
            f"Of {len(cases):,}, {right:,} are right, {near:,} one grade off and {far:,} further."
        )

    def rule(self, calibration: ClassCalibration) -> str:
        if getattr(calibration, "cuts", None) is None:
            return super().rule(calibration)
        return (
            "A case is called by its expected grade, with cuts that make each grade as common as "
            "in training; that need not be its likeliest."
        )

    def missed_groups(self, cases: "DataFrame") -> list[str]:
        """A near miss is the rule between grades, and kappa weighs it."""
        return []

    def mistakes(self, cases: "DataFrame") -> "DataFrame":
        wrong = super().mistakes(cases)
        return wrong.iloc[np.argsort(-self._distances(wrong), kind="stable")]

    def plots(self, cases: "DataFrame") -> Iterator[Plot]:
        yield self._confusion(cases)
        if cases["label"].nunique() > 1:
            yield Plot("roc", partial(plots.roc, self.task, cases))
            yield Plot("calibration", partial(plots.calibration, self.task, cases))

    @property
    def score_name(self) -> str:
        return f"expected grade ({self.task.classes[0]} is 1)"

    def score(self, row: Row) -> float:
        return sum(rank * row[name] for rank, name in enumerate(self.task.score_columns, 1))

    @property
    def evidence_titles(self) -> Sequence[str]:
        return [f"{side} {self.task.name}" for side in ("lower", "higher")]

    def shown_evidence(self, row: Row) -> int | None:
        return None


FIGURES = OrdinalFigures
