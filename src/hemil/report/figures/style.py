"""The look that all figures share, and their way to SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from hemil.outcomes.figures import COLOURS, FAINT, INK, SIDE_IN, Plot

MARGINS = {"left": 0.22, "right": 0.96, "bottom": 0.17, "top": 0.9}
STYLE: dict[str, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    # A class may be called `$x$`.
    "text.parse_math": False,
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "hemil",
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.constrained_layout.use": True,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw with our style alone, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # Text stays text in the SVG, so the reader's fonts supply such glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


def to_svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def draw_svg(plot: Plot) -> bytes:
    with styled(), matplotlib.rc_context({"figure.constrained_layout.use": plot.has_names}):
        figure = Figure(figsize=(2 * SIDE_IN if plot.is_wide else plot.height_in, plot.height_in))
        plot.draw(figure.subplots(gridspec_kw={} if plot.has_names else MARGINS))
        return to_svg(figure)
