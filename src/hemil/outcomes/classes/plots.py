"""ROC, precision-recall, calibration, decision curve and confusion."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hemil.outcomes.classes import Classes
from hemil.outcomes.classes.metrics import net_benefit
from hemil.outcomes.figures import COLOURS, FAINT, GUIDE, INK, Z_95, unit_square
from hemil.wording import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

N_BINS = 5


def _against_the_rest(
    task: Classes, cases: "DataFrame"
) -> Iterator[tuple[str, np.ndarray, np.ndarray, dict[str, Any]]]:
    """Yield the name, truth, scores and line of the positive class, or of each with a curve."""
    for number, name in enumerate([task.positive] if task.positive else task.classes):
        truth = (cases["label"] == name).to_numpy()
        if truth.any() and not truth.all():
            lap, colour = divmod(number, len(COLOURS))
            line = {"color": COLOURS[colour], "linestyle": ("-", "--", ":")[lap % 3]}
            yield name, truth, cases[f"p_{name}"].to_numpy(), line


def _called(truth: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> list[np.ndarray]:
    """Count the true and the false positives at each threshold.

    Importing scikit-learn for its curves would take 0.8 s, a third of a whole report.
    """
    sides = (np.sort(scores[truth]), np.sort(scores[~truth]))
    return [len(side) - np.searchsorted(side, thresholds) for side in sides]


def roc(task: Classes, cases: "DataFrame", axes: "Axes") -> None:
    unit_square(axes, "ROC", "1 \N{MINUS SIGN} specificity", "Sensitivity")
    axes.plot([0, 1], [0, 1], **GUIDE)
    lines, names = [], []
    for name, truth, scores, line in _against_the_rest(task, cases):
        true, false = _called(truth, scores, np.r_[np.unique(scores), np.inf][::-1])
        lines += axes.plot(false / false[-1], true / true[-1], **line)
        names.append(shortened(name))
        if task.positive:
            called = (cases["predicted"] == name).to_numpy()
            point = called[~truth].mean(), called[truth].mean()
            lines += axes.plot(*point, marker="o", color=INK, linestyle="none")
            names.append("at the threshold")
    # Given apart, since matplotlib hides a line whose own label starts with an underscore.
    axes.legend(lines, names, loc="lower right")


def precision_recall(task: Classes, cases: "DataFrame", axes: "Axes") -> None:
    unit_square(axes, "Precision-recall", "Recall (sensitivity)", "Precision")
    for _, truth, scores, line in _against_the_rest(task, cases):
        true, false = _called(truth, scores, np.unique(scores))
        recall, precision = np.r_[true / true[0], 0], np.r_[true / (true + false), 1]
        axes.plot(recall, precision, drawstyle="steps-post", **line)
        if task.positive:
            axes.plot([0, 1], [truth.mean()] * 2, **GUIDE)


def calibration(task: Classes, cases: "DataFrame", axes: "Axes") -> None:
    """Plot each fifth of the scale; with two classes, with its Wilson interval by patients."""
    patients = cases["patient_id"].to_numpy()
    unit_square(axes, "Calibration", "Predicted probability", "Observed share")
    axes.plot([0, 1], [0, 1], **GUIDE)
    for _, truth, scores, line in _against_the_rest(task, cases):
        bins = np.minimum(scores * N_BINS, N_BINS - 1).astype(int)
        members = [bins == each for each in np.unique(bins)]
        said, seen = np.array([(scores[m].mean(), truth[m].mean()) for m in members]).T
        n = np.array([len(set(patients[m])) for m in members])
        axes.plot(said, seen, marker="o", markersize=4, linewidth=1, **line)
        if task.positive:
            middle = (n * seen + Z_95**2 / 2) / (n + Z_95**2)
            half = Z_95 * np.sqrt(n * seen * (1 - seen) + Z_95**2 / 4) / (n + Z_95**2)
            axes.vlines(said, middle - half, middle + half, color=COLOURS[0], alpha=0.35)


def decision_curve(task: Classes, cases: "DataFrame", axes: "Axes") -> None:
    ((_, truth, scores, line),) = _against_the_rest(task, cases)
    thresholds = np.arange(1, 100) / 100
    share, treat_all = truth.mean(), net_benefit(truth, np.ones(len(truth)), thresholds)
    axes.plot(thresholds, net_benefit(truth, scores, thresholds), label="Model", **line)
    axes.plot(thresholds, treat_all, "--", color=FAINT, label="Treat all")
    axes.plot([0, 1], [0, 0], label="Treat none", **GUIDE)
    axes.set(title="Decision curve", xlabel="Threshold probability", ylabel="Net benefit")
    axes.set(xlim=(0, 1), ylim=(-0.2 * share, 1.7 * share))
    axes.legend(loc="upper right")


def confusion(task: Classes, cases: "DataFrame", axes: "Axes") -> None:
    """Count cases by label and prediction; the shade is the share of the label's cases."""
    counts = np.zeros((len(task.classes),) * 2, int)
    np.add.at(counts, (task.encode(cases["label"]), task.encode(cases["predicted"])), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.grid(False)
    edges = np.arange(len(counts) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.15, edgecolor="white")
    for (row, column), number in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else INK
        axes.text(column, row, str(number), ha="center", va="center", color=colour)
    names = [shortened(name, 14) for name in task.classes]
    axes.set_xticks(range(len(names)), names)
    if max(map(len, names)) * len(names) > 22:
        axes.set_xticklabels(names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion", xlabel="Predicted", ylabel="Label", ylim=edges[[-1, 0]])
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
