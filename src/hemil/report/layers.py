"""What the colour of a tile means. Heatmaps, the report and the viewer share these rules."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, UInt8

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


def shown_class(prediction: Prediction, positive: str | None) -> str:
    """Return the class whose evidence is drawn: the positive one of two, else the predicted."""
    return prediction.predicted if positive is None else positive


def evidence_for(prediction: Prediction, name: str) -> Float[np.ndarray, " tile"]:
    return prediction.evidence[:, prediction.classes.index(name)]


def relative_attention(prediction: Prediction) -> Float[np.ndarray, " tile"]:
    """Return attention as a share of the slide's highest: raw shares shrink as slides grow."""
    return prediction.attention / prediction.attention.max()
