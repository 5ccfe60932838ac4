"""The names of a study's models."""

from typing import NamedTuple

from hemil.config import Config
from hemil.store import Row


class ModelName(NamedTuple):
    encoder: str
    aggregator: str

    @classmethod
    def of(cls, row: Row, suffix: str = "") -> "ModelName":
        return cls(row[f"encoder{suffix}"], row[f"aggregator{suffix}"])

    def __str__(self) -> str:
        return f"{self.encoder} + {self.aggregator}"


def model_names(config: Config) -> list[ModelName]:
    """Return every pair of an encoder and an aggregator, in the config's order."""
    return [ModelName(e.name, a.name) for e in config.encoders for a in config.aggregators]
