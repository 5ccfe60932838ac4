"""Estimates side by side, with their intervals."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from hemil.outcomes.figures import COLOURS, GUIDE, Plot
from hemil.report.estimate import Estimate
from hemil.wording import shortened


def forest(
    name: str,
    labels: Sequence[str],
    series: Mapping[str, Sequence[Estimate | None]],
    metric: str,
    chance: float,
) -> Plot:
    """Plot a row for each label. Each of the series has an estimate for each row."""

    def draw(axes: Axes) -> None:
        dots = []
        for number, (estimates, colour) in enumerate(zip(series.values(), COLOURS, strict=False)):
            shift = 0.7 * ((number + 0.5) / len(series) - 0.5)
            rows = {row + shift: found for row, found in enumerate(estimates) if found}
            values, lows, highs = (
                [getattr(found, key) for found in rows.values()] for key in ("value", "low", "high")
            )
            axes.hlines(list(rows), lows, highs, color=colour, linewidth=1.3)
            dots += axes.plot(values, list(rows), "os^D"[number % 4], color=colour, markersize=4)
        axes.axvline(chance, **GUIDE)
        axes.set(xlabel=f"{metric}, with its 95% interval", ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(range(len(labels)), [shortened(label, 32) for label in labels])
        axes.tick_params(axis="y", length=0)
        axes.grid(False, axis="y")
        names = [shortened(each, 34) for each in series]
        axes.figure.legend(dots, names, loc="outside upper right", ncols=2)

    height_in = 1.1 + len(labels) * (0.14 + 0.07 * len(series))
    return Plot(name, draw, is_wide=True, height_in=height_in, has_names=True)
