"""Settings of the entries under `encoders`."""

from typing import Literal

from hemil.config.base import Entry


class EncoderSettings(Entry):
    """An entry of `encoders`: a kind's name, or a mapping."""

    kind: Literal["simsiam", "imagenet", "timm", "imported"]
    """Where the features come from. By default, the name."""
    model: str | None = None
    """A hub name or a folder."""
    epochs: int = 5
    """Passes over the pool of tiles."""
