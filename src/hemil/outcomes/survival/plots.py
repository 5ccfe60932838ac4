"""Kaplan-Meier curves with numbers at risk, and calibration at a horizon."""

from typing import TYPE_CHECKING, Any

import numpy as np

from hemil.outcomes.figures import COLOURS, GUIDE, Z_95, unit_square
from hemil.outcomes.survival.estimators import Times, kaplan_meier

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

GROUPS = {"low": COLOURS[0], "high": COLOURS[1]}
MOST_BINS, PATIENTS_A_BIN = 5, 30


def survival_band(y: Times, times: np.ndarray) -> np.ndarray:
    """Return the curve at `times` and its 95% bounds: Greenwood's, on the log-log scale."""
    steps, n_events = np.unique(y[y[:, 1] == 1, 0], return_counts=True)
    at_risk = len(y) - np.searchsorted(np.sort(y[:, 0]), steps)
    survival = kaplan_meier(y, times)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = n_events / (at_risk * (at_risk - n_events))
        variance = np.r_[0, terms.cumsum()][np.searchsorted(steps, times, "right")]
        power = np.nan_to_num(np.exp(Z_95 * np.sqrt(variance) / -np.log(survival)), nan=1)
    return np.stack([survival, survival**power, survival ** (1 / power)])


def kaplan_meier_curves(cases: "DataFrame", time_label: str, axes: "Axes") -> None:
    end = cases["time"].max() or 1
    axes.set(title="Kaplan-Meier", xlabel=time_label, ylabel="Share without event")
    axes.set(xlim=(0, end), ylim=(0, 1.03))
    axes.locator_params(axis="x", nbins=7, steps=[1, 2, 5, 10])
    ticks = [tick for tick in axes.get_xticks() if 0 <= tick <= end]
    axes.set(xticks=ticks, xlim=(-0.03 * end, 1.03 * end))

    def below(text: str, x: float, line: int, **style: Any) -> None:
        offset = (-16 * (style["ha"] == "right"), -42 - 12 * line)
        axes.annotate(text, (x, 0), offset, textcoords="offset points", fontsize=8, **style)

    below("At risk", 0, 0, ha="right")
    for line, (group, colour) in enumerate(GROUPS.items(), 1):
        y = cases.loc[cases["risk_group"] == group, ["time", "event"]].to_numpy()
        below(group.title(), 0, line, ha="right", color=colour)
        for tick in ticks:
            below(str((y[:, 0] >= tick).sum()), tick, line, ha="center", color=colour)
        if len(y):
            times, censored = np.r_[0, np.unique(y[:, 0])], np.unique(y[y[:, 1] == 0, 0])
            survival, low, high = survival_band(y, times)
            axes.step(times, survival, where="post", color=colour, label=f"{group.title()} risk")
            axes.fill_between(times, low, high, step="post", color=colour, alpha=0.12, lw=0)
            axes.plot(censored, kaplan_meier(y, censored), "|", color=colour, ms=4, mew=0.5)
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)


def calibration(cases: "DataFrame", column: str, horizon: float, title: str, axes: "Axes") -> None:
    """Set the mean prediction of equal groups against their Kaplan-Meier survival."""
    unit_square(axes, title, "Predicted survival", "Observed survival")
    axes.plot([0, 1], [0, 1], **GUIDE)
    ordered = cases.sort_values(column, kind="stable")[[column, "time", "event"]].to_numpy()
    points = []
    n_bins = min(len(cases), max(2, len(cases) // PATIENTS_A_BIN), MOST_BINS)
    for group in np.array_split(ordered, n_bins):
        band = survival_band(group[:, 1:], np.array([horizon]))[:, 0]
        # Past a group's last follow-up its survival is unknown, unless it has reached 0.
        if group[:, 1].max() >= horizon or band[0] == 0:
            points.append([group[:, 0].mean(), *band])
    said, seen, low, high = np.reshape(points, (-1, 4)).T
    axes.plot(said, seen, marker="o", markersize=4, linewidth=1, color=COLOURS[0])
    axes.vlines(said, low, high, color=COLOURS[0], alpha=0.35)
