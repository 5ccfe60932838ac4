"""How one model did on one group of slides: ROC, precision-recall, calibration, confusion."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve, roc_curve

from hemil.cohort.study import Study
from hemil.report.figures.style import COLOURS, FAINT, INK, LINES, short
from hemil.report.verdicts import Verdict

SIDE_IN = 3.0
N_BINS = 5
Z_95 = 1.96


def _against_the_rest(
    verdicts: list[Verdict], study: Study
) -> Iterator[tuple[str, np.ndarray, np.ndarray, dict[str, Any]]]:
    """Yield the name, truth, scores and line of the positive class, or of each with a curve."""
    for number, name in enumerate([study.positive] if study.positive else study.classes):
        truth = np.array([verdict.label == name for verdict in verdicts])
        if truth.any() and not truth.all():
            scores = np.array([verdict.probabilities[name] for verdict in verdicts])
            yield name, truth, scores, LINES[number % len(LINES)]


def _square(title: str, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(SIDE_IN, SIDE_IN))
    axes = figure.subplots()
    ticks, limits = [0, 0.25, 0.5, 0.75, 1], (-0.03, 1.03)
    axes.set(title=title, xlabel=xlabel, ylabel=ylabel, xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, ["0", "", "0.5", "", "1"])
    return figure, axes


def _guide(axes: Axes, start: float, end: float) -> None:
    axes.plot([0, 1], [start, end], color=FAINT, linestyle=":", linewidth=1)


def roc(verdicts: list[Verdict], study: Study) -> Figure:
    figure, axes = _square("ROC", "1 \N{MINUS SIGN} specificity", "Sensitivity")
    _guide(axes, 0, 1)
    lines, names = [], []
    for name, truth, scores, line in _against_the_rest(verdicts, study):
        lines += axes.plot(*roc_curve(truth, scores)[:2], **line)
        names.append(short(name))
        if study.positive:
            called = np.array([verdict.predicted == name for verdict in verdicts])
            point = called[~truth].mean(), called[truth].mean()
            lines += axes.plot(*point, marker="o", color=INK, linestyle="none")
            names.append("as predicted")
    # Given apart, since matplotlib hides a line whose own label starts with an underscore.
    axes.legend(lines, names, loc="lower right")
    return figure


def precision_recall(verdicts: list[Verdict], study: Study) -> Figure:
    figure, axes = _square("Precision-recall", "Recall (sensitivity)", "Precision")
    for _, truth, scores, line in _against_the_rest(verdicts, study):
        precision, recall, _ = precision_recall_curve(truth, scores)
        axes.plot(recall, precision, drawstyle="steps-post", **line)
        if study.positive:
            _guide(axes, truth.mean(), truth.mean())
    return figure


def calibration(verdicts: list[Verdict], study: Study) -> Figure:
    """Plot each fifth of the scale; with two classes, with its Wilson interval by patients."""
    patients = np.array([verdict.patient_id for verdict in verdicts])
    figure, axes = _square("Calibration", "Predicted probability", "Observed share")
    _guide(axes, 0, 1)
    for _, truth, scores, line in _against_the_rest(verdicts, study):
        bins = np.minimum(scores * N_BINS, N_BINS - 1).astype(int)
        members = [bins == each for each in np.unique(bins)]
        said, seen = np.array([(scores[m].mean(), truth[m].mean()) for m in members]).T
        n = np.array([len(set(patients[m])) for m in members])
        axes.plot(said, seen, marker="o", markersize=4, linewidth=1, **line)
        if study.positive:
            middle = (n * seen + Z_95**2 / 2) / (n + Z_95**2)
            half = Z_95 * np.sqrt(n * seen * (1 - seen) + Z_95**2 / 4) / (n + Z_95**2)
            axes.vlines(said, middle - half, middle + half, color=COLOURS[0], alpha=0.35)
    return figure


def confusion(verdicts: list[Verdict], study: Study) -> Figure:
    """Count slides by label and prediction; the shade is the share of the label's slides."""
    classes = study.classes
    pairs = Counter((verdict.label, verdict.predicted) for verdict in verdicts)
    counts = np.array([[pairs[label, predicted] for predicted in classes] for label in classes])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)

    side_in = max(SIDE_IN, 1.2 + 0.3 * len(classes))
    figure = Figure(figsize=(side_in, side_in))
    axes = figure.subplots()
    axes.grid(False)
    edges = np.arange(len(classes) + 1) - 0.5
    axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.15, edgecolor="white")
    for (row, column), number in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else INK
        axes.text(column, row, str(number), ha="center", va="center", color=colour)
    names = [short(name, 14) for name in classes]
    crowded = max(map(len, names)) * len(names) > 22
    axes.set_xticks(range(len(names)), names)
    if crowded:
        axes.set_xticklabels(names, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion", xlabel="Predicted", ylabel="Label", ylim=edges[[-1, 0]])
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure
