"""Curves over the epochs of training and pretraining."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hemil.outcomes.figures import INK, Plot
from hemil.report.evaluation import Evaluation
from hemil.wording import shortened

MOST_NAMED = 6
SCORES = {"val_auc": "AUC", "val_spearman": "Spearman", "val_c_index": "c-index"}
PRETRAINING = {
    "simsiam": ("loss", "SimSiam loss"),
    "simsiam-spread": ("spread", "Spread (0 is collapse)"),
}


def _by_epoch(runs: dict[str, pd.DataFrame], column: str, title: str, axes: Axes) -> None:
    """Plot a line for each run, with a dot on the epoch that was kept."""
    lines = [axes.plot(run["epoch"], run[column], ".-", lw=1.2, ms=3)[0] for run in runs.values()]
    for run in runs.values():
        if "chosen" in run:
            kept = run[run["chosen"] == 1]
            axes.plot(kept["epoch"], kept[column], "o", color=INK, markersize=4)
    axes.set(title=title, xlabel="Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if column in ("train_loss", "loss") and len(runs) <= MOST_NAMED:
        axes.legend(lines, list(map(shortened, runs)), loc="upper right")


def learning_plots(evaluation: Evaluation) -> Iterator[Plot]:
    results = evaluation.results
    path = results.model(*evaluation.lead) / "history.tsv"
    if path.exists() and (history := pd.read_csv(path, sep="\t"))["epoch"].nunique() > 1:
        folds = {f"Fold {fold}": run for fold, run in history.groupby("fold")}
        (score,) = history.columns.intersection(SCORES)
        for name, column, title in (
            ("training", "train_loss", "Training loss"),
            ("validation-loss", "val_loss", "Validation loss"),
            ("validation-score", score, f"Validation {SCORES[score]}"),
        ):
            yield Plot(name, partial(_by_epoch, folds, column, title))
    paths = {
        encoder.name: results.encoder(encoder.name) / "history.tsv"
        for encoder in evaluation.config.encoders
        if encoder.pretrains
    }
    runs = {name: pd.read_csv(path, sep="\t") for name, path in paths.items() if path.exists()}
    if any(len(run) > 1 for run in runs.values()):
        for name, (column, title) in PRETRAINING.items():
            yield Plot(name, partial(_by_epoch, runs, column, title))
