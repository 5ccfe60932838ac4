"""Fig. 1: how far apart each encoder puts tiles of each tissue class."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial.distance import pdist, squareform

from hemil.wording import shortened

COLUMNS = ("encoder", "class_a", "class_b", "log_distance", "n_a", "n_b")
MOST_LABELLED_CLASSES = 6


class Distances:
    """The natural log of the Euclidean distance between every two tiles."""

    def __init__(self, features: dict[str, np.ndarray]) -> None:
        self.sizes = {name: len(rows) for name, rows in features.items()}
        self.edges = np.cumsum([0, *self.sizes.values()])
        distances = squareform(pdist(np.concatenate(list(features.values()))))
        # A tile's distance to itself, or to its copy, has no log.
        self.logs = np.ma.log(distances)

    def class_means(self) -> Iterator[tuple[int, int, float | None]]:
        for a, b in product(range(len(self.sizes)), repeat=2):
            block = self.logs[self.edges[a] : self.edges[a + 1], self.edges[b] : self.edges[b + 1]]
            yield a, b, float(block.mean()) if block.count() else None

    def rows(self, encoder: str) -> Iterator[dict[str, object]]:
        names, sizes = list(self.sizes), list(self.sizes.values())
        for a, b, mean in self.class_means():
            values = encoder, names[a], names[b], mean, sizes[a], sizes[b]
            yield dict(zip(COLUMNS, values, strict=True))


def draw_distances(by_encoder: dict[str, Distances]) -> Figure:
    n_columns = 2 if len(by_encoder) == 4 else min(3, len(by_encoder))
    n_rows = -(-len(by_encoder) // n_columns)
    n_classes = max(len(distances.sizes) for distances in by_encoder.values())
    side_in = min(6, 2.7 + 0.4 * n_classes)
    figure = Figure(figsize=((side_in + 1.3) * n_columns, side_in * n_rows), layout="compressed")
    for number, (encoder, distances) in enumerate(by_encoder.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, number)
        axes.set_title(shortened(encoder, 32))
        # Each encoder has its own scale: only the contrast within a panel means anything.
        values = distances.logs.compressed()
        low, high = np.percentile(values, [1, 99]) if len(values) else (0, 1)
        side = distances.edges[-1]
        image = axes.imshow(
            distances.logs, vmin=low, vmax=high, extent=(0, side, side, 0), interpolation="nearest"
        )
        figure.colorbar(image, ax=axes, label="ln(Euclidean distance)")
        _label_classes(axes, distances)
    return figure


def _label_classes(axes: Axes, distances: Distances) -> None:
    names, edges = [shortened(name) for name in distances.sizes], distances.edges
    centres = (edges[:-1] + edges[1:]) / 2
    axes.set_xticks(centres, names)
    axes.set_yticks(centres, names)
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    if len(names) > 2:
        axes.set_xticks(centres, names, rotation=35, ha="right", rotation_mode="anchor")
    for edge in edges[1:-1]:
        axes.axhline(edge, color="white", linewidth=1.5)
        axes.axvline(edge, color="white", linewidth=1.5)
    if len(names) > MOST_LABELLED_CLASSES:
        return
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    for a, b, mean in distances.class_means():
        if mean is not None:
            axes.text(centres[b], centres[a], f"{mean:.2f}", ha="center", va="center", bbox=box)
