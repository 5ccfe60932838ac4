"""What the colour of a tile means. Heatmaps, the report and the viewer share these rules."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8

from hemil.outcomes import Task
from hemil.outcomes.figures import figures_for
from hemil.store import Prediction

HOT = 0.5
"""Tiles with this much evidence or more form the hot regions."""


@dataclass(frozen=True)
class Ramp:
    """Colours for the values from 0 to 1, through evenly spaced stops."""

    stops: tuple[str, ...]

    def __call__(self, values: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape 3"]:
        rgb = np.array([list(bytes.fromhex(stop[1:])) for stop in self.stops])
        places = np.linspace(0, 1, len(rgb))
        channels = [np.interp(values, places, channel) for channel in rgb.T]
        return np.stack(channels, axis=-1).round().astype(np.uint8)


# Blue against red, with no green: the ends stay apart in every common kind of colour blindness.
EVIDENCE = Ramp(("#3468b0", "#8fbfdf", "#fbf3c2", "#f7953b", "#c4161c"))
# Other hues, ordered by lightness, so that attention is never taken for evidence.
ATTENTION = Ramp(("#2b1a55", "#35608d", "#22958b", "#7ccf56", "#fbe723"))


class Layer(NamedTuple):
    """Tile values from 0 to 1, and their key."""

    values: Float[np.ndarray, " tile"]
    ramp: Ramp
    title: str
    ticks: tuple[str, str, str]
    """What 0, 0.5 and 1 mean."""
    screened: Bool[np.ndarray, " tile"] | None
    """The tiles whose features were only estimated."""
    neutral: float = 0.0
    """The value that says nothing."""


def values_of(prediction: Prediction) -> dict[str, Any]:
    """Return the slide's row of predictions. Format 1 stored only the classes' probabilities."""
    p = {f"p_{name}": p for name, p in zip(prediction.classes, prediction.scores, strict=False)}
    return prediction.values or {"predicted": prediction.predicted, **p}


def evidence_layer(prediction: Prediction, task: Task) -> Layer:
    """Return the evidence for one class, or what raises the prediction less what lowers it."""
    figures, evidence = figures_for(task), prediction.evidence
    titles, column = figures.evidence_titles, figures.shown_evidence(values_of(prediction))
    screened = prediction.screened
    if column is None:
        net = (1 + evidence[:, 1] - evidence[:, 0]) / 2
        return Layer(net, EVIDENCE, "Evidence for", (titles[0], "", titles[1]), screened, 0.5)
    title = f"Evidence for {titles[column]}"
    return Layer(evidence[:, column], EVIDENCE, title, ("0", "0.5", "1"), screened)


def attention_layer(prediction: Prediction) -> Layer:
    """Return attention as a share of the slide's highest: raw shares shrink as slides grow."""
    values = prediction.attention / prediction.attention.max()
    ticks = ("0", "", "slide's highest")
    return Layer(values, ATTENTION, "Attention", ticks, prediction.screened)


def region_evidence(prediction: Prediction, task: Task) -> list[tuple[str, np.ndarray, str]]:
    """Return what hot regions are drawn for: a name, each tile's evidence and a colour."""
    figures, values = figures_for(task), evidence_layer(prediction, task).values
    titles, column = figures.evidence_titles, figures.shown_evidence(values_of(prediction))
    cold, *_, hot = EVIDENCE.stops
    if column is None:
        return [(titles[1], 2 * values - 1, hot), (titles[0], 1 - 2 * values, cold)]
    return [(titles[column], values, hot)]
