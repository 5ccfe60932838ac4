"""The cells of a TSV, CSV or xlsx file, as text. Nothing here knows what a column means.

pandas reads no sheet: it gives no line numbers, formats or merged cells, and its import (0.27 s)
would cost every start of Snakemake several times what reading 10,000 rows does.
"""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hemil.cohort import limits
from hemil.errors import HemilError
from hemil.store.files import unquote_cell
from hemil.text import decode

# In order of preference: commas turn up inside cells more often than the others do.
DELIMITERS = "\t;,|"
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f]")
_EXCEL_ERROR = re.compile(r"#(?:N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!)")
# What other encodings look like when read as Windows-1252.
_GARBLED = re.compile(
    "[\u00c2-\u00c5][^\x00-\x7f\u00c0-\u00ff]"  # UTF-8, in a file that mixes the two
    "|[^\x00-\x7f]{3}"  # Another alphabet
    "|[\x80-\x9f\u0160-\u02dc\u2020\u2021\u2030]"  # The accents of Mac Roman
)
_SAVE_AS = "Save it as xlsx or as 'CSV UTF-8'."


@dataclass(frozen=True)
class Line:
    """A row that is not blank."""

    number: int
    cells: list[str]
    faults: dict[int, str] = field(default_factory=dict)
    """Why a cell cannot be trusted. It matters only in a column that is used."""


@dataclass(frozen=True)
class Page:
    """A text file, or one worksheet of a workbook."""

    lines: list[Line]
    worksheet: str | None = None
    delimiter: str | None = None


def read_pages(path: Path) -> list[Page]:
    """Return the file's rows, less blank ones."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers", ".gz", ".zip", ".parquet"):
        raise HemilError(f"{path}: hemil reads TSV, CSV and xlsx, not {path.suffix}. {_SAVE_AS}")
    try:
        with path.open("rb") as file:
            data = file.read(limits.MAX_BYTES + 1)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise HemilError(f"{path} cannot be read: {error.strerror}. Check its path.") from None
    if len(data) > limits.MAX_BYTES:
        raise limits.too_many_bytes(path, limits.MAX_BYTES)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _read_workbook(data, path)
    text, is_unicode = decode(data)
    if "\0" in text.rstrip("\0"):
        raise HemilError(f"{path} is not UTF-8 text. {_SAVE_AS}")
    return [_read_text(text.rstrip("\0\x1a"), path, is_unicode)]


def _line(number: int, raw: list[str], faults: dict[int, str], is_unicode: bool = True) -> Line:
    if (joined := "".join(raw)).isascii() and joined.isprintable() and "#" not in joined:
        return Line(number, [unquote_cell(cell.strip()) for cell in raw], faults)
    cells = [unquote_cell(unicodedata.normalize("NFC", _INVISIBLE.sub("", c)).strip()) for c in raw]
    for index, cell in enumerate(cells):
        if "\ufffd" in cell or (not is_unicode and _GARBLED.search(cell)):
            faults[index] = f"is not UTF-8 text. {_SAVE_AS}"
        elif _CONTROL.search(cell):
            faults[index] = "holds a control character. Type it again."
        elif _EXCEL_ERROR.fullmatch(cell):
            faults[index] = "is a spreadsheet's error. Type the value, or empty the cell."
    return Line(number, cells, faults)


def _delimiter(text: str) -> str:
    """Return the delimiter that splits most of the first lines, and splits them most alike."""
    head = [
        line[:100_000]  # A wrong delimiter makes one cell of it, and `csv` limits a cell's size.
        for line in io.StringIO(text[:1_000_000], newline=None).readlines()[:200]
        if line.strip()
    ]
    head = [line for line in head if not line.startswith("#")] or head

    def evidence(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in csv.reader(head, delimiter=delimiter) if len(row) > 1)
        return widths.total(), max(widths.values(), default=0)

    return max(DELIMITERS, key=evidence)


def _read_text(text: str, path: Path, is_unicode: bool) -> Page:
    rows, number, n_cells = {}, 1, 0
    try:
        delimiter = _delimiter(text)
        source = io.StringIO(text, newline=None)
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            # A stray quote makes one cell of all the rows up to the next quote.
            if reader.line_num > number and any(
                delimiter in cell and cell.count(delimiter) >= len(cells) - 1
                for cell in cells
                if "\n" in cell
            ):
                raise csv.Error("a cell runs on over the next rows")
            if any(cells):
                rows[number] = cells
                n_cells += len(cells)
            number = reader.line_num + 1
            if len(rows) > limits.MAX_LINES or number > 2 * limits.MAX_BLANK_LINES:
                raise limits.too_many_rows(path)
            if len(cells) > limits.MAX_COLUMNS:
                raise limits.too_many_columns(path)
            if n_cells > limits.MAX_CELLS:
                raise limits.too_many_cells(path)
    except csv.Error as error:
        raise HemilError(
            f'{path}, line {number}: {error}. Look for a quote (") that is not closed.'
        ) from None
    lines = (_line(number, cells, {}, is_unicode) for number, cells in rows.items())
    return Page([line for line in lines if any(line.cells)], delimiter=delimiter)


def _read_workbook(data: bytes, path: Path) -> list[Page]:
    import openpyxl

    def load(*, values: bool) -> Any:
        try:
            archive = zipfile.ZipFile(io.BytesIO(data))
            if not values:
                limits.check_workbook(archive, path)
            with warnings.catch_warnings(action="ignore"):  # About styles, which we do not use.
                return openpyxl.load_workbook(limits.without_empty_rows(archive), data_only=values)
        except (MemoryError, HemilError):
            raise
        except Exception as error:  # openpyxl passes on whatever zipfile and its XML parser raise.
            raise HemilError(
                f"{path} is not a readable xlsx workbook ({error}). Remove any password. {_SAVE_AS}"
            ) from None

    book = load(values=False)
    # `_cells` holds only the cells that exist; a formatted sheet can declare a million rows.
    formulas = {
        (sheet.title, *place)
        for sheet in book.worksheets
        for place, cell in sheet._cells.items()
        if cell.data_type == "f"
    }
    if formulas:
        del book
        book = load(values=True)
    return [
        Page(_read_worksheet(sheet, formulas, path), sheet.title)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    ]


def _read_worksheet(sheet: Any, formulas: set[tuple[str, int, int]], path: Path) -> list[Line]:
    cells = dict(sheet._cells)
    # A patient or label merged down over several slides belongs to each of them.
    for merged in sheet.merged_cells.ranges:
        for row in range(merged.min_row + 1, merged.max_row + 1):
            cells[row, merged.min_col] = merged.start_cell
    rows: dict[int, dict[int, tuple[str, str]]] = {}
    for (row, column), cell in cells.items():
        if cell.value is not None:
            rows.setdefault(row, {})[column - 1] = _cell_text(cell)
        elif cell.data_type == "n" and (sheet.title, row, column) in formulas:
            fault = "is a formula that was never calculated. Open the workbook and save it."
            rows.setdefault(row, {})[column - 1] = "=", fault
    if sum(map(max, rows.values())) > limits.MAX_CELLS:
        raise limits.too_many_cells(path)
    lines = (
        _line(
            number,
            [found[index][0] if index in found else "" for index in range(max(found) + 1)],
            {index: fault for index, (_, fault) in found.items() if fault},
        )
        for number, found in sorted(rows.items())
    )
    return [line for line in lines if any(line.cells)]


def _cell_text(cell: Any) -> tuple[str, str]:
    """Return a cell as the spreadsheet shows it, and its fault if it has one."""
    value, retype = cell.value, "Format the column as text and type it again."
    if isinstance(value, str):
        return value, ""
    if isinstance(value, bool):
        return str(value).upper(), ""
    if not isinstance(value, int | float):
        return str(value), f"was turned into a date or time by the spreadsheet. {retype}"
    if abs(value) >= 1e15:
        return str(value), f"has more digits than a spreadsheet keeps. {retype}"
    zeros = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
    return f"{value:.15g}".zfill(zeros), ""
