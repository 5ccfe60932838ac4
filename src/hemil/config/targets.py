"""What every entry under `targets` has. Each kind's own keys are in `outcomes/KIND/settings.py`."""

import re
import unicodedata
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

from pydantic import ConfigDict, model_validator

from hemil.config.base import Name, Settings, suggest
from hemil.spelling import value_key

if TYPE_CHECKING:
    from hemil.outcomes import Task


def kinds() -> dict[str, type["TargetSettings"]]:
    """Return the settings class of each kind of Task."""
    return {
        kind: resolve_name(f"{task.__module__}.settings:SETTINGS")
        for kind, task in resolve_name("hemil.outcomes:TASKS").items()
    }


class TargetSettings(Settings):
    """An entry of `targets`: a column of classes, or a mapping."""

    model_config = ConfigDict(polymorphic_serialization=True)

    name: Name
    """Names the target's folder."""
    kind: str = "classes"
    """`classes`, `ordinal`, `regression` or `survival`."""

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, data: Any, validate: Any) -> Any:
        """Return an instance of the kind's own class."""
        if cls is not TargetSettings or not isinstance(data, str | int | dict):
            return validate(data)
        entry = dict(data) if isinstance(data, dict) else {"name": data}
        known, kind = kinds(), value_key(str(entry.get("kind", "classes")))
        if kind not in known:
            raise ValueError(f"unknown kind '{entry['kind']}'. {suggest(kind, known)}")
        if "kind" in entry:
            entry["kind"] = kind
        for key in entry.keys() - known[kind].model_fields:
            if takers := [other for other, own in known.items() if key in own.model_fields]:
                raise ValueError(f"`{key}` needs `kind: {takers[0]}`, and the kind is {kind}.")
        if (name := entry.get("name", entry.get("column"))) is not None:
            entry["name"] = _folder_name(str(name))
            if entry["name"] != str(name) and "column" in known[kind].model_fields:
                entry.setdefault("column", name)
        return known[kind].model_validate(entry)

    @classmethod
    def of(cls, task: "Task") -> Self:
        """Return the settings that read a sheet as a saved model's training sheet was read."""
        return kinds()[task.kind].model_construct(**task.model_dump())  # type: ignore[return-value]

    @property
    def columns(self) -> list[str]:
        """The sheet's columns that hold the outcome."""
        raise NotImplementedError


class ColumnSettings(TargetSettings):
    """A target whose outcome is one column."""

    column: str | None = None
    """The sheet's column. By default, the name."""

    @property
    def columns(self) -> list[str]:
        return [self.column or self.name]


def _folder_name(name: str) -> str:
    """Make `ER_status` of `ER status`."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    if not (folder := re.sub(r"[^A-Za-z0-9._-]+", "_", plain).lstrip("._-").rstrip("_")):
        raise ValueError(
            f"'{name}' cannot name a folder. Give a `name` in Latin letters; `column` may be any."
        )
    return folder
