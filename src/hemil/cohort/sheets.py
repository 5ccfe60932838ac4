"""Read a study's sheets, and refuse what is wrong across their rows."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from hemil.cohort.columns import COLUMNS, find_columns
from hemil.cohort.limits import MAX_ROWS
from hemil.cohort.rows import RowReader
from hemil.cohort.study import SlideRow
from hemil.cohort.tables import read_sheet_table
from hemil.errors import HemilError, refuse
from hemil.spelling import label_key, looks_missing, name_key, value_key

_SPELLING_KEYS = {
    "label": label_key,
    "patient_id": value_key,
    "site": value_key,
    "cohort": name_key,
}
Key = TypeVar("Key", bound=Hashable)


def read_sheets(paths: Iterable[Path | str], label: str = "label") -> list[SlideRow]:
    """Return the rows of all sheets, sorted by id, or raise one error that lists every problem."""
    return read_sheets_with_notes(paths, label)[0]


def read_sheets_with_notes(
    paths: Iterable[Path | str], label: str
) -> tuple[list[SlideRow], list[str]]:
    """Like `read_sheets`; also return notes on columns that were taken or ignored."""
    files = [Path(path) for path in paths]
    problems: list[str] = []
    notes: list[str] = []
    sheets: list[list[SlideRow]] = []
    n_rows = 0
    for path, cohort in zip(files, _cohort_names(files), strict=True):
        try:
            table = read_sheet_table(path)
            columns, column_notes = find_columns(table, label)
        except HemilError as error:
            problems.append(str(error))
            continue
        n_rows += len(table.lines)
        if n_rows > MAX_ROWS:
            raise HemilError(
                f"With {path} the study has {n_rows:,} rows; the limit is {MAX_ROWS:,}."
            )
        notes += column_notes
        reader, used = RowReader(path.parent, cohort, problems), list(columns.values())
        sheets.append([])
        for line in table.lines:
            cells = {name: table.cell(line, columns.get(name)) for name in COLUMNS}
            if faults := table.faults(line, used):
                problems += faults
            elif row := reader.read(cells, table.place(line)):
                sheets[-1].append(row)
    rows = _without_placeholders(_spell_alike(sheets))
    refuse([*problems, *_repeats(rows), *_straddlers(rows)])
    return sorted(rows, key=lambda row: row.slide_id), notes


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


def _spell_alike(sheets: list[list[SlideRow]]) -> list[SlideRow]:
    """Give each class, patient, site and cohort one spelling, whatever the order of the rows."""
    rows = [row for sheet in sheets for row in sheet]
    for column, key in _SPELLING_KEYS.items():
        # Test rows and later sheets come last, so that adding them renames nothing.
        counts = Counter(
            (row.split == "test", index, text)
            for index, sheet in enumerate(sheets)
            for row in sheet
            if (text := getattr(row, column))
        )
        chosen: dict[str, str] = {}
        spelling = {
            text: chosen.setdefault(key(text), " ".join(text.split()))
            for *_, text in sorted(counts, key=lambda k: (*k[:2], -counts[k], k[2].swapcase()))
        }
        for index, row in enumerate(rows):
            if (text := getattr(row, column)) and spelling[text] != text:
                rows[index] = replace(row, **{column: spelling[text]})  # type: ignore[arg-type]
    return rows


def _without_placeholders(rows: list[SlideRow]) -> list[SlideRow]:
    """Empty a patient such as `NA` whose slides differ in label: it is no one's name."""
    unknown = {
        patient
        for patient, slides in group_rows(rows, lambda row: row.patient_id).items()
        if looks_missing(patient) and len({slide.label for slide in slides} - {None}) > 1
    }
    return [
        replace(row, patient_id=row.slide_id, patient_is_known=False)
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


def describe_sides(rows: list[SlideRow]) -> str:
    """Say which splits some rows are in, with their places."""
    return " and ".join(
        f"{split} ({'; '.join(row.place for row in side)})"
        for split, side in group_rows(rows, lambda row: row.split).items()
    )


def _straddlers(rows: list[SlideRow]) -> list[str]:
    marked = group_rows(rows, lambda row: row.patient_id if row.split else None)
    return [
        f"Patient '{patient}' is in {describe_sides(slides)}. Give all slides of a patient the "
        "same split; if these are two people, give them different ids."
        for patient, slides in marked.items()
        if len({row.split for row in slides}) > 1
    ]
