"""Curves over the epochs of training and pretraining."""

from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hemil.report.figures.style import INK, short
from hemil.store import Row


def _panels(titles: list[str]) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, 2.7))
    panels = list(figure.subplots(1, len(titles)))
    for axes, title in zip(panels, titles, strict=True):
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(
            MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
        )
    return figure, panels


def _points(rows: list[Row], column: str) -> tuple[list[float], list[float]]:
    return [float(row["epoch"]) for row in rows], [float(row[column] or "nan") for row in rows]


def training(history: list[Row]) -> Figure:
    """Plot each fold's losses and AUC, with a dot on the epoch that was kept."""
    columns = {
        "train_loss": "Training loss",
        "val_loss": "Validation loss",
        "val_auc": "Validation AUC",
    }
    figure, panels = _panels(list(columns.values()))
    folds = {fold: list(rows) for fold, rows in groupby(history, lambda row: row["fold"])}
    kept = [row for row in history if row["chosen"] == "1"]
    for axes, column in zip(panels, columns, strict=True):
        for fold, rows in folds.items():
            axes.plot(*_points(rows, column), linewidth=1.2, label=f"Fold {fold}")
        axes.scatter(*_points(kept, column), color=INK, s=16, zorder=3, label="Epoch kept")
    panels[2].set_ylim(min(0.5, panels[2].get_ylim()[0]), 1.02)
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside right center", ncols=1 + len(folds) // 11)
    return figure


def pretraining(histories: dict[str, list[Row]]) -> Figure:
    """Plot each SimSiam encoder's loss and the spread of its outputs."""
    figure, panels = _panels(["SimSiam loss", "Spread of the outputs (0 is collapse)"])
    for axes, column in zip(panels, ("loss", "spread"), strict=True):
        for name, rows in histories.items():
            axes.plot(*_points(rows, column), marker=".", label=short(name, 24))
    panels[1].set_ylim(0, 1.1 * panels[1].get_ylim()[1])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure
