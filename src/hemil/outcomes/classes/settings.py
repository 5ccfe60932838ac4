"""The keys of a target of classes."""

from typing import Annotated

from pydantic import Field, field_validator

from hemil.config.base import ClassName
from hemil.config.targets import ColumnSettings
from hemil.spelling import label_key


class ListedSettings(ColumnSettings):
    classes: Annotated[list[ClassName], Field(min_length=2)] | None = None
    """The values to learn, lowest first if ordinal. Any other counts as empty."""

    @field_validator("classes")
    @classmethod
    def _each_once(cls, classes: list[str] | None) -> list[str] | None:
        if classes and len(set(map(label_key, classes))) < len(classes):
            raise ValueError("a class is listed twice. Keep one.")
        return classes


class ClassSettings(ListedSettings):
    positive: ClassName | None = None
    """The positive one of two classes. By default their names tell."""
    sensitivity: float | None = Field(None, gt=0, le=1)
    """The sensitivity that the threshold is chosen to reach."""


SETTINGS = ClassSettings
