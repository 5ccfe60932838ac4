"""How a measured value is shown."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hemil.outcomes.figures import COLOURS, INK, NEW_SCANNER, Figures, Plot, Row, Section
from hemil.outcomes.regression import Regression
from hemil.outcomes.regression.calibration import ValueCalibration
from hemil.wording import percent, shortened, significant

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame, Series


def _outside(cases: "DataFrame") -> "Series":
    return (cases["label"] < cases["low"]) | (cases["label"] > cases["high"])


class ValueFigures(Figures):
    task: Regression

    metric_word = "Spearman correlation"
    metric_meaning = (
        "Spearman's correlation says how well the predictions put the cases in order: 0 is "
        "guessing, 1 is perfect."
    )
    plots_caption = (
        "The dotted line marks a perfect prediction, and the band each prediction's interval. "
        "Orange cases lie outside theirs."
    )
    mistake_rule = "whose label lies outside the interval from low to high"
    in_unit = ("mae", "interval_width")
    site_metrics = ("mae",)

    @property
    def title(self) -> str:
        return f"Predicting {self.task.name}{self._in_unit}"

    @property
    def _in_unit(self) -> str:
        return f" ({self.task.unit})" if self.task.unit else ""

    def _value(self, value: float) -> str:
        return f"{significant(value)} {self.task.unit or ''}".strip()

    @property
    def metric_names(self) -> dict[str, str]:
        return {
            "spearman": "Spearman correlation",
            "pearson": "Pearson correlation",
            "r2": "R²",
            "mae": f"Mean absolute error{self._in_unit}",
            "coverage": "Coverage",
            "interval_width": f"Mean width{self._in_unit}",
        }

    @property
    def side_metrics(self) -> list[str]:
        return ["r2", "mae"]

    @property
    def number_columns(self) -> list[str]:
        return ["label", "predicted", "low", "high"]

    def strata(self, cases: "DataFrame") -> "Series":
        is_high = cases["label"] > cases["label"].median()
        return is_high.map({True: "high values", False: "low values"})

    def composition(self, cases: "DataFrame") -> str:
        low, middle, high = map(significant, cases["label"].quantile([0, 0.5, 1]))
        return f"median {middle}, from {low} to {high}"

    def limiting_counts(self, cases: "DataFrame") -> dict[str, int]:
        return {"with a value": cases["patient_id"].nunique()}

    def outcome(self, row: Row) -> str:
        return f"measured {self._value(row['label'])}"

    def prediction(self, row: Row) -> str:
        text = f"predicted {self._value(row['predicted'])}"
        if np.isnan(row["high"]):
            return text
        return f"{text} ({significant(row['low'])} to {significant(row['high'])})"

    def tally(self, cases: "DataFrame") -> str:
        errors = (cases["label"] - cases["predicted"]).abs()
        naive = (cases["label"] - cases["label"].median()).abs()
        return (
            f"Predictions are off by {self._value(errors.mean())} on average; always guessing "
            f"the median would be off by {significant(naive.mean())}."
        )

    def rule(self, calibration: ValueCalibration) -> str:
        if calibration.margin is None:
            return "There are too few training patients to give a prediction an interval."
        return f"A prediction's interval reaches {self._value(calibration.margin)} either way."

    def methods(self, calibration: ValueCalibration, coverage: float) -> str:
        text = "Predictions were calibrated by least squares on out-of-fold predictions"
        if calibration.margin is None:
            return f"{text}."
        return f"{text}, whose errors gave conformal intervals of {percent(coverage)} coverage."

    def sections(self, calibration: ValueCalibration, coverage: float) -> Iterator[Section]:
        if calibration.margin is not None:
            text = (
                "Each prediction has a conformal interval, made to hold the measured value for "
                f"{percent(coverage)} of the cases. {NEW_SCANNER}"
            )
            metrics = ["coverage", "interval_width"]
            yield Section("uncertainty", "How far to trust a prediction", text, metrics)

    def mistakes(self, cases: "DataFrame") -> "DataFrame":
        wrong = cases[_outside(cases)]
        return wrong.iloc[np.argsort(-(wrong["label"] - wrong["predicted"]).abs(), kind="stable")]

    def plots(self, cases: "DataFrame") -> Iterator[Plot]:
        draw = partial(self._against_measured, cases)
        yield Plot("measured", draw, is_wide=True, height_in=3.6, has_names=True)

    def _against_measured(self, cases: "DataFrame", axes: "Axes") -> None:
        cases = cases.sort_values("predicted")
        x, outside = cases["predicted"], _outside(cases)
        axes.fill_between(x, cases["low"], cases["high"], color=COLOURS[0], alpha=0.12, lw=0)
        axes.plot(x.iloc[[0, -1]], x.iloc[[0, -1]], ":", color=INK, linewidth=1, zorder=3)
        size = 4 if len(x) < 300 else 3
        for colour, own in zip(COLOURS, (cases[~outside], cases[outside]), strict=False):
            axes.plot(own["predicted"], own["label"], "o", color=colour, ms=size, mew=0, alpha=0.7)
        name = shortened(f"{self.task.name}{self._in_unit}", 24)
        axes.set(title="Predicted against measured")
        axes.set(xlabel=f"Predicted {name}", ylabel=f"Measured {name}")


FIGURES = ValueFigures
