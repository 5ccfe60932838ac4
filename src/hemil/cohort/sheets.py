"""Read a study's sheets, and refuse what is wrong across their rows."""

import difflib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from hemil.cohort.columns import COLUMNS, find_columns
from hemil.cohort.covariates import add_covariates
from hemil.cohort.header import Table, read_sheet_table
from hemil.cohort.limits import MAX_ROWS
from hemil.cohort.rows import RowReader
from hemil.cohort.study import SlideRow
from hemil.config import TargetSettings
from hemil.errors import HemilError, refuse
from hemil.outcomes import Task
from hemil.outcomes.reading import Entry, Reader, reader_for
from hemil.spelling import label_key, looks_missing, name_key, spell_alike, value_key
from hemil.wording import quoted

_SPELLING_KEYS: dict[str, Callable[[str], str]] = {
    "patient_id": value_key,
    "site": value_key,
    "cohort": name_key,
}
Key = TypeVar("Key", bound=Hashable)


@dataclass
class Sheets:
    rows: list[SlideRow]
    """Sorted by id. Their outcomes are with the readers."""
    readers: dict[str, Reader[Any]]
    notes: list[str] = field(default_factory=list)
    """On columns that were taken or ignored."""
    absent: dict[str, list[str]] = field(default_factory=dict)
    """For each column that was asked for, a note from each sheet that lacks it."""


def read_sheets(
    paths: Iterable[Path | str],
    targets: Mapping[str, TargetSettings | Task] | None = None,
    covariates: Sequence[str] = (),
    subgroups: Sequence[str] = (),
) -> Sheets:
    """Read all sheets, or raise one error that lists every problem."""
    files = [Path(path) for path in paths]
    readers = {name: reader_for(target) for name, target in (targets or {}).items()}
    outcomes = [column for reader in readers.values() for column in reader.settings.columns]
    sheets = Sheets([], readers, absent={name: [] for name in [*outcomes, *covariates, *subgroups]})
    problems: list[str] = []
    header: list[str] = []
    read: list[tuple[SlideRow, int, dict[str, str]]] = []
    for number, (path, cohort) in enumerate(zip(files, _cohort_names(files), strict=True)):
        try:
            table = read_sheet_table(path)
            known, notes = find_columns(table, outcomes)
            asked = {name: _find(table, name, sheets.absent[name]) for name in sheets.absent}
        except HemilError as error:
            problems.append(str(error))
            continue
        if (n_rows := len(read) + len(table.lines)) > MAX_ROWS:
            raise HemilError(
                f"With {path} the study has {n_rows:,} rows; the limit is {MAX_ROWS:,}."
            )
        sheets.notes += notes
        header += table.columns
        reader = RowReader(path.parent, cohort, problems)
        used, blank = {*known.values(), *asked.values()}, dict.fromkeys(COLUMNS, "")
        for line in table.lines:
            if faults := table.faults(line, used):
                problems += faults
            elif row := reader.read(blank | table.cells(line, known), table.place(line)):
                read.append((row, number, table.cells(line, asked)))

    rows = _spell_alike([(row, (row.split == "test", number)) for row, number, _ in read])
    rows = _without_placeholders(rows, [cells for *_, cells in read], outcomes)
    entries = [
        Entry(row.slide_id, row.patient_id, row.place, number, row.split == "test", cells)
        for row, (_, number, cells) in zip(rows, read, strict=True)
    ]
    for target in readers.values():
        target.read(entries, header)
        problems += target.problems
    rows = add_covariates(rows, entries, covariates, subgroups, problems)
    refuse([*dict.fromkeys(problems), *_repeats(rows), *_straddlers(rows)])
    sheets.rows = sorted(rows, key=lambda row: row.slide_id)
    return sheets


def _find(table: Table, column: str, notes: list[str]) -> int | None:
    if (index := table.find(column)) is None:
        near = difflib.get_close_matches(column, table.columns, n=1, cutoff=0.8)
        hint = f"Its columns are {quoted(filter(None, table.columns), 30)}."
        notes.append(
            f"{table.path} has no column '{column}'. "
            + (f"Did you mean {quoted(near)}?" if near else hint)
        )
    return index


def group_rows(
    rows: Iterable[SlideRow], key: Callable[[SlideRow], Key | None]
) -> dict[Key, list[SlideRow]]:
    """Return the rows of each key. Rows whose key is `None` are left out."""
    groups = defaultdict(list)
    for row in rows:
        if (value := key(row)) is not None:
            groups[value].append(row)
    return dict(groups)


def link_rows(
    rows: list[SlideRow], keys: Callable[[SlideRow], Iterable[Hashable]]
) -> list[list[SlideRow]]:
    """Return the rows in sets that shared keys connect, directly or through other rows."""
    parents = list(range(len(rows)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first: dict[Hashable, int] = {}
    for index, row in enumerate(rows):
        for key in keys(row):
            parents[root(index)] = root(first.setdefault(key, index))
    linked = defaultdict(list)
    for index, row in enumerate(rows):
        linked[root(index)].append(row)
    return list(linked.values())


def _cohort_names(paths: list[Path]) -> list[str]:
    """Name each sheet's cohort; `a/samples.tsv` and `b/samples.tsv` must not become one."""
    names = [path.stem for path in paths]
    for longer in (lambda path: f"{path.absolute().parent.name}-{path.stem}", str):
        counts = Counter(map(name_key, names))
        names = [
            longer(path) if counts[name_key(name)] > 1 else name
            for path, name in zip(paths, names, strict=True)
        ]
    return names


def _spell_alike(ranked: list[tuple[SlideRow, Any]]) -> list[SlideRow]:
    """Give each patient, site and cohort one spelling, whatever the order of the rows."""
    rows = [row for row, _ in ranked]
    for column, key in _SPELLING_KEYS.items():
        texts = [(rank, getattr(row, column)) for row, rank in ranked]
        spelling = spell_alike((pair for pair in texts if pair[1]), key)
        for index, (_, text) in enumerate(texts):
            if text and spelling[text] != text:
                rows[index] = rows[index].but(**{column: spelling[text]})
    return rows


def _without_placeholders(
    rows: list[SlideRow], cells: list[dict[str, str]], outcomes: list[str]
) -> list[SlideRow]:
    """Empty a patient such as `NA` whose slides differ in outcome: it is no one's name."""
    found = defaultdict(set)
    for row, own in zip(rows, cells, strict=True):
        for column in outcomes if looks_missing(row.patient_id) else ():
            found[row.patient_id, column].add(label_key(own[column]))
    unknown = {patient for (patient, _), values in found.items() if len(values - {""}) > 1}
    return [
        row.but(patient_id=row.slide_id, patient_is_known=False)
        if row.patient_id in unknown
        else row
        for row in rows
    ]


def _places(rows: Sequence[SlideRow]) -> str:
    return " and ".join(row.place for row in rows)


def _real_file(path: Path | None) -> str | None:
    if path is None:
        return None
    return os.path.realpath(path) if os.path.islink(path) else str(path)  # noqa: PTH114


def _repeats(rows: list[SlideRow]) -> list[str]:
    # Ids name files, and some file systems ignore case.
    problems = [
        f"{_places(same)}: each has the slide_id '{same[0].slide_id}'. "
        "Delete the repeat, or give each slide its own `slide_id`, differing in more than case."
        for same in group_rows(rows, lambda row: name_key(row.slide_id)).values()
        if len(same) > 1
    ]
    for files in (
        group_rows(rows, lambda row: _real_file(row.path)),
        group_rows(rows, lambda row: _real_file(row.features)),
    ):
        problems += [
            f"{_places(same)}: each leads to the same file, {file}. Keep one row for it."
            for file, same in files.items()
            if len({name_key(row.slide_id) for row in same}) > 1
        ]
    return problems


def describe_sides(rows: list[SlideRow], column: str = "split") -> str:
    """Say which splits or folds some rows are in, with their places."""
    return " and ".join(
        f"{'fold ' * (column == 'fold')}{part} ({'; '.join(row.place for row in side)})"
        for part, side in group_rows(rows, attrgetter(column)).items()
    )


def _straddlers(rows: list[SlideRow]) -> list[str]:
    marked = (row for row in rows if row.split or row.fold is not None)
    return [
        f"Patient '{patient}' is in {describe_sides(slides, column)}. Give all slides of a patient "
        f"the same {column}; if these are two people, give them different ids."
        for patient, slides in group_rows(marked, lambda row: row.patient_id).items()
        for column in ("split", "fold")
        if len({getattr(row, column) for row in slides} - {None}) > 1
    ]
