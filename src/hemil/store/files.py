"""Files that appear whole or not at all: JSON, tables and anything else."""

import csv
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hemil.errors import HemilError
from hemil.store.ledger import TIMESTAMP, Ledger, Mark, entries, is_partial, partial_name

Row = dict[str, str]

# What a spreadsheet would run as a formula. Numbers and bare signs (`-1`, `++`) are harmless.
# Quotes already in front count too, so that reading undoes exactly what writing did.
_FORMULA = re.compile(r"'*(?:[=@]|[+-](?![+-]*$|[\d.]+(?:[eE][+-]?\d+)?$))")


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there. Among results, the user's files stay."""
    if not os.path.lexists(path):
        return
    if (ledger := Ledger.over(path)) is None:
        return _delete(path)
    for file in ledger.own_files(path):
        _delete(file)
        ledger.forget(file)
    for folder, _, _ in os.walk(path, topdown=False):
        Path(folder, TIMESTAMP).unlink(missing_ok=True)
        with suppress(OSError):  # It is not empty.
            Path(folder).rmdir()


def link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)


def _claim(ledger: Ledger, partial: Path, path: Path) -> None:
    """Mark what is about to replace `path`, and take along the user's files in that folder."""
    new = {path / file.relative_to(partial): file for file in entries(partial)}
    ledger.protect(new if path.is_dir() else [path])
    for file in entries(path):
        if file not in new and not ledger.owns(file):
            copy = partial / file.relative_to(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink():
                copy.symlink_to(file.readlink())
            elif file.is_dir():
                shutil.copytree(file, copy, symlinks=True, copy_function=link_or_copy)
            else:
                link_or_copy(file, copy)
    for file, source in new.items():
        ledger.record(file, Mark.of(source))


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder to; it replaces `path` if the block succeeds.

    Among results, it replaces no file of the user's.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, replaced = path.with_name(partial_name(path.suffix)), path.with_name(partial_name())
    try:
        yield partial
        if ledger := Ledger.over(path):
            _claim(ledger, partial, path)
        if path.is_dir():
            path.rename(replaced)
        partial.replace(path)
    finally:
        _delete(partial)
        _delete(replaced)


def remove_partial_files(folder: Path, within: Callable[[str], bool] = lambda _: True) -> None:
    """Delete what killed writers left in `folder`, and under those of its folders `within`."""
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            if name.startswith(".") and is_partial(path := Path(parent, name)):
                _delete(path)
        folders[:] = [name for name in folders if not name.endswith(".zarr")]
        if Path(parent) == folder:
            folders[:] = filter(within, folders)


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
