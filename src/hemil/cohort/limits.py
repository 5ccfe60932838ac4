"""How large a table may be. The limits are applied before its cells are loaded."""

import io
import re
import zipfile
from pathlib import Path

from hemil.errors import HemilError

MAX_ROWS = 100_000
MAX_LINES = MAX_ROWS + 1000  # With titles, headers and comments.
MAX_BLANK_LINES = 2**20  # A spreadsheet may save all its rows.
MAX_BYTES = 64_000_000
MAX_CELLS = 10_000_000
MAX_COLUMNS = 100_000
MAX_WORKBOOK_CELLS = 2_000_000
MAX_SPANNED_CELLS = 300_000
MAX_UNPACKED_BYTES = 200_000_000
_EMPTY_ROW = re.compile(rb"<row r=[^<>]*(?:/>|></row>)")
_RANGE = re.compile(rb"""[<:](?:mergeCell|hyperlink)\s[^<>]*?\bref=["']([^"']+)""")


def too_large(path: Path, what: str, advice: str = "Keep only what the study needs.") -> HemilError:
    return HemilError(f"{path} is too large: it has {what}. {advice}")


def too_many_rows(path: Path) -> HemilError:
    return too_large(path, f"more rows than the limit of {MAX_ROWS:,}")


def too_many_columns(path: Path) -> HemilError:
    return too_large(path, f"more columns than the limit of {MAX_COLUMNS:,}")


def too_many_cells(path: Path, limit: int = MAX_CELLS) -> HemilError:
    advice = "Delete the rows and columns that are not needed, the empty ones too."
    return too_large(path, f"more cells than the limit of {limit:,}", advice)


def too_many_bytes(path: Path, limit: int) -> HemilError:
    return too_large(path, f"over {limit // 10**6} MB; the limit is that, and {MAX_ROWS:,} rows")


def check_workbook(archive: zipfile.ZipFile, path: Path) -> None:
    """Count in the workbook's XML, since openpyxl makes an object for each cell of a range."""
    from openpyxl.utils import range_boundaries

    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise too_many_bytes(path, MAX_UNPACKED_BYTES)
    n_cells = n_spanned = 0
    for name in archive.namelist():
        xml = archive.read(name) if name.endswith(".xml") else b""
        rows = xml.split(b"row>", 2 * MAX_BLANK_LINES)
        if sum(b"v>" in row or b"is>" in row for row in rows) > MAX_LINES:
            raise too_many_rows(path)
        n_cells += sum(map(xml.count, (b"<c ", b"<c>", b":c ", b"<si>")))
        if n_cells > MAX_WORKBOOK_CELLS:
            raise too_many_cells(path, MAX_WORKBOOK_CELLS)
        for match in _RANGE.finditer(xml):
            left, top, right, bottom = range_boundaries(match[1].decode())
            n_columns = (right or 2**14) - (left or 1) + 1
            n_spanned += abs(n_columns * ((bottom or 2**20) - (top or 1) + 1))
            if n_spanned > MAX_SPANNED_CELLS:
                what = f"more merged or linked cells than the limit of {MAX_SPANNED_CELLS:,}"
                raise too_large(path, what, f"Unmerge or unlink {match[1].decode()}.")


def without_empty_rows(archive: zipfile.ZipFile) -> io.BytesIO:
    """Repack a workbook less its rows with no cell: formatting can leave a million of them."""
    with zipfile.ZipFile(repacked := io.BytesIO(), "w") as lean:
        for name in dict.fromkeys(archive.namelist()):
            data = archive.read(name)
            lean.writestr(name, _EMPTY_ROW.sub(b"", data) if name.endswith(".xml") else data)
    return repacked
