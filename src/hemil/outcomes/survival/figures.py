"""How survival is shown."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hemil.outcomes.figures import Figures, Plot, Row, Section
from hemil.outcomes.survival import Survival, plots
from hemil.outcomes.survival.calibration import RiskCalibration
from hemil.wording import decimals, percent, shortened, significant

if TYPE_CHECKING:
    from pandas import DataFrame, Series


class RiskFigures(Figures):
    task: Survival

    metric_word = "c-index"
    metric_meaning = (
        "The c-index is how often, of two patients, the one with the higher risk has the event "
        "first: 0.5 is guessing, 1 is perfect."
    )
    plots_caption = (
        "Bands and bars are 95% intervals, and ticks mark censoring. Calibration sets the "
        "predicted survival of equal groups against their Kaplan-Meier estimate; on the dotted "
        "line, predictions mean what they say."
    )
    mistake_rule = "that were called low risk, yet had the event"
    evidence_meaning = (
        "Red tiles raise the risk and blue tiles lower it, on one scale for all slides."
    )
    adjusted_metrics = ("adjusted_hazard_ratio",)

    @property
    def title(self) -> str:
        return f"{self.task.name}: predicting the time to an event"

    def _time(self, time: float) -> str:
        return f"{significant(time)} {self.task.unit or ''}".strip()

    @property
    def metric_names(self) -> dict[str, str]:
        return {
            "c_index": "C-index",
            "c_index_ipcw": "Uno's c-index",
            "integrated_brier": "Integrated Brier score (lower is better)",
            "hazard_ratio": "Hazard ratio, high to low risk",
            "hazard_ratio_per_sd": "Hazard ratio per SD of risk",
            "adjusted_hazard_ratio": "Adjusted hazard ratio, high to low risk",
        } | {
            f"brier_{name}": f"Brier score at {self._time(horizon)}"
            for name, horizon in zip(self.task.horizon_names, self.task.horizons, strict=True)
        }

    @property
    def side_metrics(self) -> list[str]:
        return ["c_index_ipcw", "hazard_ratio"]

    @property
    def number_columns(self) -> list[str]:
        return ["time", "event", "risk", *self.task.survival_columns]

    def strata(self, cases: "DataFrame") -> "Series":
        return (cases["event"] == 1).map({True: "with event", False: "censored"})

    def limiting_counts(self, cases: "DataFrame") -> dict[str, int]:
        return {"with an event": cases["patient_id"][cases["event"] == 1].nunique()}

    def outcome(self, row: Row) -> str:
        return f"{'event' if row['event'] else 'censored'} at {self._time(row['time'])}"

    def prediction(self, row: Row) -> str:
        chances = [
            f"{percent(round(row[column], 2))} at {self._time(horizon)}"
            for horizon, column in zip(self.task.horizons, self.task.survival_columns, strict=True)
            if not np.isnan(row[column])
        ]
        survival = f"; survival {', '.join(chances)}" if chances else ""
        return f"{row['risk_group']} risk ({decimals(row['risk'])}){survival}"

    def tally(self, cases: "DataFrame") -> str:
        groups = cases.groupby("risk_group")["event"]
        counts = (f"{own.sum():,.0f} of {len(own):,} at {name} risk" for name, own in groups)
        return f"Events: {', '.join(counts)}."

    def rule(self, calibration: RiskCalibration) -> str:
        return f"A risk above {decimals(calibration.cut)}, the training median, is high."

    def methods(self, calibration: RiskCalibration, coverage: float) -> str:
        return (
            "Risks were calibrated by Cox regression on out-of-fold predictions, which also gave "
            "the baseline hazard (Breslow) and the median risk that divides the two risk groups. "
            "Discrimination is Harrell's c-index."
        )

    def sections(self, calibration: RiskCalibration, coverage: float) -> Iterator[Section]:
        yield from ()

    def promises(self, coverage: float) -> dict[str, float]:
        return {}

    def mistakes(self, cases: "DataFrame") -> "DataFrame":
        missed = cases[(cases["event"] == 1) & (cases["risk_group"] == "low")]
        return missed.sort_values("time", kind="stable")

    def plots(self, cases: "DataFrame") -> Iterator[Plot]:
        task = self.task
        label = f"Time ({shortened(task.unit)})" if task.unit else "Time"
        draw = partial(plots.kaplan_meier_curves, cases, label)
        yield Plot("kaplan-meier", draw, is_wide=True, height_in=3.2, has_names=True)
        for name, horizon, column in zip(
            task.horizon_names, task.horizons, task.survival_columns, strict=True
        ):
            if len(known := cases.dropna(subset=column)):
                title = f"Calibration at {shortened(self._time(horizon), 14)}"
                draw = partial(plots.calibration, known, column, horizon, title)
                yield Plot(f"calibration-{name}", draw)

    @property
    def evidence_titles(self) -> Sequence[str]:
        return ["lower risk", "higher risk"]


FIGURES = RiskFigures
