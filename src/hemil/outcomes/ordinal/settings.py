"""The keys of a target of ordered classes."""

from hemil.outcomes.classes.settings import ListedSettings


class OrdinalSettings(ListedSettings):
    kind: str = "ordinal"


SETTINGS = OrdinalSettings
