"""The keys of a measured target."""

from hemil.config.targets import ColumnSettings


class RegressionSettings(ColumnSettings):
    kind: str = "regression"
    unit: str | None = None
    """The unit of the values or times, such as `days`."""


SETTINGS = RegressionSettings
