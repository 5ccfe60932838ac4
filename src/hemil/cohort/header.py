"""A table's header and rows, found among the titles and comments that people put around them."""

import math
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from hemil.cohort.spreadsheet import Line, Page, read_pages
from hemil.errors import HemilError
from hemil.spelling import column_key, name_key
from hemil.wording import quoted

_TOTAL = re.compile(r"(?:grand|sub)?(?:totals?|sum|count|mean|average)")
_UNIT = re.compile(r"[-\u2013]?|\(.*\)|\[.*\]|(?:[u\u03bc]m|microns?)(?:/\w+)?|years?|days?|%")


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    lines: list[Line]
    is_workbook: bool
    max_cells: float
    """A row with more cells, even empty ones, has had a cell cut in two by its delimiter."""
    aliases: Sequence[str] = ()
    """Second names of the columns."""

    def place(self, line: Line) -> str:
        return f"{self.path}, {'row' if self.is_workbook else 'line'} {line.number}"

    def find(self, name: str) -> int | None:
        """Return the index of the column with this name, however it is cased or spaced."""
        found, aliased = (
            [i for i, other in enumerate(names) if column_key(other) == column_key(name)]
            for names in (self.columns, self.aliases)
        )
        found = found or aliased
        if len(found) > 1:
            numbers = " and ".join(str(index + 1) for index in found)
            raise HemilError(f"{self.path}: columns {numbers} are each '{name}'. Keep one of them.")
        return found[0] if found else None

    def cell(self, line: Line, index: int | None) -> str:
        return "" if index is None or index >= len(line.cells) else line.cells[index]

    def cells(self, line: Line, columns: Mapping[str, int | None]) -> dict[str, str]:
        return {name: self.cell(line, index) for name, index in columns.items()}

    def values(self, index: int) -> list[str]:
        """Return a column's cells that are not empty."""
        return [text for line in self.lines if (text := self.cell(line, index))]

    @cached_property
    def _all_start_with_hash(self) -> bool:
        return all(map(_is_comment, self.lines))

    def faults(self, line: Line, used: Container[int | None]) -> list[str]:
        """Return why a row cannot be trusted in the columns that are used."""
        found = [
            f"{self.columns[index]} {line.cells[index]!r} {fault}"
            for index, fault in line.faults.items()
            if index in used
        ]
        overflows = not self.is_workbook and any(line.cells[len(self.columns) :])
        if overflows or len(line.cells) > self.max_cells:
            found.append(
                f"{len(line.cells)} cells stand under {len(self.columns)} column names. "
                "Put quotes around a cell that holds the delimiter, or name the extra column."
            )
        # Where every row starts so, the ids are just written that way.
        if _is_comment(line) and not self._all_start_with_hash:
            found.append("the row starts with '#'. Delete the row, or the '#' to use it.")
        return [f"{self.place(line)}: {fault}" for fault in found]


def _is_comment(line: Line) -> bool:
    return line.cells[0].startswith("#") and 0 not in line.faults


def _is_remark(line: Line, columns: list[str]) -> bool:
    """Whether a line is a comment in words, and not a row that has been commented out."""
    n_filled = sum(map(bool, line.cells))
    in_words = line.cells[0][1:2] in ("", " ", "#") and len(line.cells) < len(columns)
    is_fence = n_filled == 1 and line.cells[0].startswith("```")
    return is_fence or (_is_comment(line) and (n_filled == 1 or in_words))


def table_under(path: Path, page: Page, columns: list[str], lines: list[Line]) -> Table:
    """Return `lines` as a table, less comments and the repeated headers of joined files."""
    n_header_cells = len(columns)
    while columns and not columns[-1]:
        columns = columns[:-1]
    aliases: list[str] = []
    # TCGA's biotab files follow the header with a row of other names and a row of dictionary ids.
    for index, line in enumerate(lines[:2]):
        if all(cell.startswith("CDE_ID:") for cell in line.cells if cell):
            aliases, lines = lines[0].cells[: len(columns) * index], lines[index + 1 :]
            break
    rows = [
        line
        for line in lines
        if line.cells[: len(columns)] != columns and not _is_remark(line, columns)
    ]
    max_cells = math.inf
    # A stray tab at the end of a line is a slip of the hand; a stray comma is seldom one.
    if rows and page.delimiter not in (None, "\t"):
        max_cells = max(n_header_cells, min(len(line.cells) for line in rows))
    return Table(path, columns, rows, page.worksheet is not None, max_cells, aliases)


def find_table(
    path: Path, pages: list[Page], is_header: Callable[[set[str]], bool]
) -> Table | None:
    """Return the table under the first row whose `column_key`s pass for a header."""
    found = {}
    for page in pages:
        # A header may start with '#', but so may a comment that lists the columns.
        for index, line in sorted(enumerate(page.lines[:100]), key=lambda p: _is_comment(p[1])):
            if is_header({column_key(cell) for cell in line.cells}):
                found[str(page.worksheet)] = table_under(
                    path, page, line.cells, page.lines[index + 1 :]
                )
                break
    filled = {name: table for name, table in found.items() if table.lines} or found
    if len(filled) > 1:
        raise HemilError(
            f"{path}: the worksheets {quoted(filled)} each hold a table of slides or patients. "
            "Save each as its own file, or hide those that should not be read."
        )
    return next(iter(filled.values()), None)


def _without_units_and_totals(table: Table) -> Table:
    """Drop a first row of units and a last row of totals, unless they name a file."""
    files = [table.find("path"), table.find("features")]

    def is_all(words: re.Pattern[str], line: Line, cells: Iterable[str]) -> bool:
        names_file = any("." in table.cell(line, index) for index in files)
        return not names_file and all(map(words.fullmatch, cells))

    lines = table.lines
    if lines and is_all(_UNIT, lines[0], map(name_key, lines[0].cells)):
        lines = lines[1:]
    if lines and is_all(_TOTAL, lines[-1], [column_key(next(filter(None, lines[-1].cells)))]):
        lines = lines[:-1]
    return replace(table, lines=lines)


def read_sheet_table(path: Path) -> Table:
    """Return the table of a sample sheet."""
    pages = read_pages(path)
    table = find_table(path, pages, lambda keys: "path" in keys or "features" in keys)
    if table is None:
        first = next((page.lines[0].cells for page in pages if page.lines), None)
        raise HemilError(
            f"{path} has no `path` or `features` column: "
            + (f"its first row is {quoted(first, 12)}. " if first else "it is empty. ")
            + "Name the column of slide files `path`, with tabs, commas or semicolons between "
            "columns; or let `hemil init` make a sheet from this table."
        )
    table = _without_units_and_totals(table)
    if not table.lines:
        raise HemilError(f"{path} has a header and no rows. Add one row for each slide.")
    return table
