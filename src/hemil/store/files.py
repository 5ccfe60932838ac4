"""Files that appear whole or not at all: JSON, tables and anything else."""

import csv
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hemil.errors import HemilError

Row = dict[str, str]

# What a spreadsheet would run as a formula. Numbers and bare signs (`-1`, `++`) are harmless.
# Quotes already in front count too, so that reading undoes exactly what writing did.
_FORMULA = re.compile(r"'*(?:[=@]|[+-](?![+-]*$|[\d.]+(?:[eE][+-]?\d+)?$))")
_PARTIAL = ".partial-"


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder to; it replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex}{path.suffix}")
    replaced = path.with_name(f"{_PARTIAL}{uuid.uuid4().hex}")
    try:
        yield partial
        if path.is_dir():
            path.rename(replaced)
        partial.replace(path)
    finally:
        remove(partial)
        remove(replaced)


def is_partial(path: Path) -> bool:
    """Whether a file is still being written, or its writer was killed."""
    return path.name.startswith(_PARTIAL)


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers left anywhere under `folder`."""
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            if name.startswith(_PARTIAL):
                remove(Path(parent, name))
        folders[:] = [name for name in folders if not name.endswith(".zarr")]


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise HemilError(f"{path} is damaged ({error}). Delete it and run again.") from None


def check_format(path: Path, found: object, newest: int) -> None:
    """Refuse stored data whose format version this hemil does not know."""
    if not isinstance(found, int) or not 1 <= found <= newest:
        raise HemilError(
            f"{path} has format version {found!r}; this hemil reads up to {newest}. "
            "If a later hemil wrote it, upgrade."
        )


def _cell(value: object) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:.8g}"
    text = str(value)
    return f"'{text}" if _FORMULA.match(text) else text


def unquote_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a TSV file. `None`, NaN and absent keys are empty; formulas get a leading quote."""
    with atomic(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def read_table(path: Path) -> list[Row]:
    """Read what `write_table` wrote, every cell as text."""
    with path.open(encoding="utf-8", newline="") as file:
        header, *lines = ([*map(unquote_cell, line)] for line in csv.reader(file, delimiter="\t"))
    return [dict(zip(header, line, strict=True)) for line in lines]
