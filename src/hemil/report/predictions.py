"""The names of a study's models, and their rows of predictions."""

import pandas as pd

from hemil.config import Config
from hemil.evaluate.predictions import Model
from hemil.outcomes.figures import Figures
from hemil.store import Row


def model_names(config: Config) -> list[Model]:
    """Return every pair of an encoder and an aggregator, in the config's order."""
    return [Model(e.name, a.name) for e in config.encoders for a in config.aggregators]


def typed_predictions(rows: list[Row], figures: Figures) -> pd.DataFrame:
    """Return rows of predictions, with numbers as numbers and NaN for what is unknown."""
    frame = pd.DataFrame(rows)
    numbers = dict.fromkeys(frame.columns.intersection(figures.number_columns), float)
    return frame.where(frame != "").astype(numbers).fillna({"flags": "", "set": ""})
