"""One row of a sheet: its defaults, its files and what can be wrong with it alone."""

import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path

from hemil.cohort.columns import split_of
from hemil.cohort.study import SlideRow
from hemil.config.slides import MAX_MPP, MIN_MPP
from hemil.spelling import is_empty, name_key

# File systems allow 255 bytes, and results add a suffix.
MAX_ID_BYTES = 200
TCGA_PATIENT = re.compile(r"TCGA-([A-Z0-9]{2})-[A-Z0-9]{4}(?![A-Z0-9])", re.IGNORECASE)
_FILES = ("path", "features", "mask", "annotation")
_NOT_IN_FILE_NAMES = re.compile(r"[/\\\x00-\x1f\x7f]|^\.")
_ROUNDED_ID = re.compile(r"\d[.,]\d+E\+\d+", re.IGNORECASE)
_FOLD = re.compile(r"(?:fold|split|cv|f)?[ _-]?(?<!^-)(\d{1,9})(?:[.,]0+)?", re.IGNORECASE)
_MPP = re.compile(r"(\d*[.,]?\d+(?:e[+-]?\d+)?)\s*(?:[u\u03bc]m(?:/px)?)?")


@dataclass
class RowReader:
    """Reads the rows of one sheet, and gathers their problems."""

    folder: Path
    cohort: str
    problems: list[str]
    _real_folders: dict[str, Path] = field(default_factory=dict)

    def read(self, cells: dict[str, str], place: str) -> SlideRow | None:
        """Return the row, or `None` if it names no file. `cells` has every known column."""
        faults: list[str] = []
        files = {name: self._file(name, cells[name], faults) for name in _FILES if cells[name]}
        source = files.get("path") or files.get("features")
        if source is None:
            self.problems.append(
                f"{place}: there is no `path` and no `features`. Fill one in, or delete the row."
            )
            return None

        slide_id = cells["slide_id"] or source.stem
        if _NOT_IN_FILE_NAMES.search(slide_id) or len(slide_id.encode()) > MAX_ID_BYTES:
            faults.append(
                f"slide_id {slide_id!r} cannot name a file. Give one of at most {MAX_ID_BYTES} "
                "bytes, with no slash, no line break and no dot in front."
            )
        faults += [
            f"{name} '{cells[name]}' was rounded by a spreadsheet. "
            "Format the column as text and paste the ids again."
            for name in ("slide_id", "patient_id")
            if _ROUNDED_ID.fullmatch(cells[name])
        ]
        split = split_of(cells["split"]) if cells["split"] else None
        if split is None and not is_empty(cells["split"]):
            faults.append(f"split '{cells['split']}' is unknown. Use train, val or test.")

        patient = cells["patient_id"]
        # A sample's or slide's barcode in `patient_id` would separate the slides of one patient.
        if barcode := TCGA_PATIENT.match(patient):
            patient = barcode[0].upper()
        barcode = barcode or TCGA_PATIENT.search(slide_id) or TCGA_PATIENT.search(source.name)
        row = SlideRow(
            slide_id=slide_id,
            patient_id=patient or (barcode[0].upper() if barcode else slide_id),
            patient_is_known=bool(patient or barcode),
            cohort=cells["cohort"] or self.cohort,
            place=place,
            split=split,
            fold=None if split == "test" else _fold(cells["fold"], faults),
            site=cells["site"] or (barcode[1].upper() if barcode else None),
            mpp=_mpp(cells["mpp"], faults),
            **files,  # type: ignore[arg-type]
        )
        self.problems += [f"{place}: {fault}" for fault in faults]
        return row

    def _locate(self, text: str) -> Path:
        # The file keeps its own name, link or not: the default id comes from it.
        folder, slash, name = text.rstrip("/").rpartition("/")
        folder += slash
        if folder not in self._real_folders:
            expanded = os.path.expanduser(folder)  # noqa: PTH111 (pathlib raises for `~nobody`)
            self._real_folders[folder] = Path(os.path.realpath(self.folder / expanded))
        return self._real_folders[folder] / name

    def _file(self, column: str, text: str, faults: list[str]) -> Path | None:
        if is_empty(text):
            return None
        # Sheets made on Windows separate folders with backslashes.
        path = self._locate(text.replace("\\", "/"))
        if fault := _file_fault(column, path):
            faults.append(f"{column} '{text}' {fault}")
        return path


def _file_fault(column: str, path: Path) -> str | None:
    try:
        mode = path.stat().st_mode
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            return f"cannot be reached: {error.strerror}."
        if path.is_symlink():
            return f"is a link to {path.readlink()}, which does not exist."
        return f"does not exist (looked for {path}). Paths are relative to the sheet."
    if not os.access(path, os.R_OK):
        return "may not be read by you. Change its permissions."
    if column != "features" and stat.S_ISDIR(mode):
        example = "; of a DICOM slide, any one of its files" if column == "path" else ""
        return f"is a folder. Name a file{example}."
    if column == "path" and path.suffix.lower() == ".mrxs" and not path.with_suffix("").is_dir():
        return f"lacks its folder {path.with_suffix('')}/, which holds the pixels. Copy it too."
    return None


def _fold(text: str, faults: list[str]) -> int | None:
    if is_empty(text):
        return None
    if not (number := _FOLD.fullmatch(text)):
        faults.append(f"fold '{text}' is not a number such as 0 or 1. Empty it to have it drawn.")
    return int(number[1]) if number else None


def _mpp(text: str, faults: list[str]) -> float | None:
    if is_empty(text):
        return None
    # No scale has thousands, so a comma can only be a decimal one.
    number = _MPP.fullmatch(name_key(text))
    mpp = float(number[1].replace(",", ".")) if number else None
    if mpp is None or not MIN_MPP <= mpp <= MAX_MPP:
        faults.append(
            f"mpp '{text}' is not a number from {MIN_MPP:g} to {MAX_MPP:g}. "
            "Give microns a pixel: about 0.5 at 20x, 0.25 at 40x."
        )
    return mpp
