"""What all settings share: they are frozen, and unknown keys are refused."""

import difflib
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

# Names become folders and Snakemake wildcards.
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]
# YAML reads an unquoted `yes` as true.
ClassName = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, bool) else v)]


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else all of them."""
    choices = {choice.lower(): choice for choice in known}
    if nearest := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean '{choices[nearest[0]]}'?"
    return f"Use one of: {', '.join(choices.values())}."


class Settings(BaseModel):
    """A block of the config. The manual prints each field's docstring."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            problems = [
                f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}"
                for key in data
                if key not in cls.model_fields
            ]
            if problems:
                raise ValueError(" ".join(problems))
            # YAML gives null for a block whose lines are all commented out.
            blocks = (k for k in data if isinstance(cls.model_fields[k].default, Settings))
            return data | {key: {} for key in blocks if data[key] is None}
        return data


class Entry(Settings):
    """An item of `encoders` or `aggregators`: a kind's name alone, or a mapping."""

    name: Name
    """Names the entry's folders and rows. By default, the kind."""

    @model_validator(mode="before")
    @classmethod
    def _default_name_and_kind(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"kind": data}
        if isinstance(data, dict):
            return {"name": data.get("kind"), "kind": data.get("name"), **data}
        return data


def respell(value: Any, annotation: Any, kinds: list[str]) -> Any:
    """Return a setting with its keywords in lower case: papers write `ABMIL` and `SimSiam`."""
    parts = list(_parts(annotation))
    block = next((p for p in parts if isinstance(p, type) and issubclass(p, Settings)), None)
    if isinstance(value, str):
        word = unicodedata.normalize("NFKC", value).lower().removesuffix(".")
        return word if word in (kinds if block else parts) else value
    if block and isinstance(value, list):
        return [respell(item, block, kinds) for item in value]
    if block and isinstance(value, dict):
        # An entry's `kind` is spelt like the name that may stand for the whole entry.
        types: dict[str, Any] = {key: each.annotation for key, each in block.model_fields.items()}
        types["kind"] = block
        return {key: respell(item, types.get(key), kinds) for key, item in value.items()}
    return value


def _parts(annotation: Any) -> Iterator[Any]:
    """Yield a type, the types within it, and the choices of any `Literal`."""
    yield annotation
    for part in get_args(annotation):
        yield from _parts(part)
