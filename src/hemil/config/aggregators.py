"""Settings of the entries under `aggregators`."""

from hemil.config.base import Entry


class AggregatorSettings(Entry):
    """An entry of `aggregators`: a kind's name, or a mapping."""

    kind: str
    """A built-in kind, or your own class as `module:Class`. By default, the name."""
    epochs: int = 50
    """The most passes over the training slides."""
