"""The keys of a survival target."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from hemil.config.targets import TargetSettings
from hemil.spelling import column_key

# In these, 1 tends to mean that there was no event.
CENSORSHIP = re.compile(r"(?<!un)censor|(?<![a-z])(?:cens|cnsr|alive|living)(?![a-z])", re.I)


class SurvivalSettings(TargetSettings):
    kind: str = "survival"
    time: str
    """The column of times to the event or to the last follow-up."""
    event: str | None = None
    """The column that is 1 after an event."""
    censored: str | None = None
    """In place of `event`: a column that is 0 after an event."""
    unit: str | None = None
    """The unit of the values or times, such as `days`."""
    horizons: Annotated[list[PositiveFloat], Field(min_length=1, max_length=20)] | None = None
    """The times at which survival is predicted. By default 1, 3 and 5 years."""

    @field_validator("horizons", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _one_column_of_events(self) -> Self:
        if (self.event is None) == (self.censored is None):
            raise ValueError("give `event`, the column that is 1 after an event; or `censored`.")
        if self.event and CENSORSHIP.search(self.event):
            raise ValueError(
                f"`event` is '{self.event}', which is named as censorship, where 1 means no event. "
                f"Write `censored: {self.event}` instead; or, if 1 is an event, rename the column."
            )
        if len(set(map(column_key, self.columns))) < 2:
            raise ValueError("the times and the events need a column each.")
        return self

    @property
    def columns(self) -> list[str]:
        return [self.time, self.censored or str(self.event)]


SETTINGS = SurvivalSettings
