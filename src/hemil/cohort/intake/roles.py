"""Which column of a label table holds what. Where that is not certain, the user is asked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from pathlib import Path

from hemil.cohort.columns import COLUMNS, PATIENT_NAMES, SITE_NAMES, SPLIT_NAMES, holds_splits
from hemil.cohort.header import Table, find_table, table_under
from hemil.cohort.intake.layouts import is_camelyon16_label, is_manifest
from hemil.cohort.intake.slide_index import SlideIndex
from hemil.cohort.rows import TCGA_PATIENT
from hemil.cohort.spreadsheet import read_pages
from hemil.errors import HemilError
from hemil.spelling import column_key, value_key
from hemil.wording import quoted, shortened, some

SLIDE_NAMES = (
    *("path", "filepath", "slidepath", "filename", "file", "slideid", "slide", "slidename"),
    *("slidefile", "image", "imageid", "imagename", "wsi", "wsiid"),
)
_USUAL_NAMES = {
    "patient": PATIENT_NAMES,
    "site": SITE_NAMES,
    "cohort": ("cohort",),
    "mpp": ("mpp",),
    "fold": ("fold",),
    "mask": ("mask",),
    "annotation": ("annotation",),
}
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{1,6}$")
_OWN_NAMES = set(map(column_key, COLUMNS))
# A column with more values than this is a measurement or a name, not a class.
MAX_CLASSES = 20


@dataclass
class Source:
    """A label table, with the index of the column that has each role."""

    table: Table
    roles: dict[str, int] = field(default_factory=dict)

    @cached_property
    def names(self) -> list[str]:
        """The columns' names in the sheet. One that the sheet itself has would hide it."""
        names: list[str] = []
        for index, name in enumerate(self.table.columns):
            if column_key(name) in _OWN_NAMES:
                name = f"original_{name}"
            if name.isdigit() or (name and column_key(name) in map(column_key, names)):
                name = f"column_{index + 1}"
            names.append(name)
        return names

    @cached_property
    def kept_columns(self) -> list[int]:
        """All but those that the sheet has under the same name, or that have none."""
        return [
            index
            for index, name in enumerate(self.table.columns)
            if name and (index not in self.roles.values() or name == self.names[index])
        ]

    def spare_columns(self) -> list[int]:
        indices = range(len(self.table.columns))
        return [index for index in indices if index not in self.roles.values()]

    def describe(self, indices: list[int] | None = None) -> str:
        """List columns, each with a few of its values."""
        table = self.table
        return "".join(
            f"\n  '{table.columns[index]}' in {table.path.name}: "
            + some((shortened(text, 24) for text in dict.fromkeys(table.values(index))), 3)
            for index in (range(len(table.columns)) if indices is None else indices)
            if table.columns[index]
        )


def read_sources(
    paths: list[Path], on_disk: SlideIndex, given: dict[str, str], targets: Sequence[str]
) -> list[Source]:
    """Read the tables and give their columns roles. `given` has the names that the user chose."""
    sources = [Source(_read(path, on_disk, [*given.values(), *targets])) for path in paths]
    for role, name in given.items():
        found = [(s, index) for s in sources if (index := s.table.find(name)) is not None]
        if not found:
            columns = "".join(source.describe() for source in sources)
            raise HemilError(f"--{role}-column is '{name}', but the columns are:{columns}")
        for source, index in found:
            source.roles[role] = index
    for source in sources:
        _name_usual_columns(source)
        if "slide" not in source.roles:
            named = [i for key in SLIDE_NAMES if (i := source.table.find(key)) is not None]
            _choose_slide_column(source, named, on_disk)
    links_patients = any({"slide", "patient"} <= source.roles.keys() for source in sources)
    for source in sources:
        if "slide" not in source.roles:
            _place_table(source, on_disk, links_patients)
    _check_patient_columns(sources)
    if "label" not in given and not targets:
        _choose_label_column([source for source in sources if not is_manifest(source.table)])
    return sources


def _read(path: Path, on_disk: SlideIndex, given: list[str]) -> Table:
    pages = read_pages(path)
    # A number names a column of a table with no header, and may well be in one of its cells.
    known = {
        *SLIDE_NAMES,
        *PATIENT_NAMES,
        *(column_key(n) for n in given if not n.isdigit()),
    }
    table = find_table(path, pages, lambda keys: not known.isdisjoint(keys))
    if table is None or _has_slides_in_header(table, on_disk):
        page = max(pages, key=lambda page: len(page.lines))
        if not page.lines:
            raise HemilError(f"{path} is empty. Give a table with a row for each slide or patient.")
        n_filled = [sum(map(bool, line.cells)) for line in page.lines]
        first = n_filled.index(max(n_filled))  # Titles fill fewer cells than the header.
        table = table_under(path, page, page.lines[first].cells, page.lines[first + 1 :])
        if _has_slides_in_header(table, on_disk) or _header_is_a_row(table):
            numbers = [str(index + 1) for index in range(len(table.columns))]
            rows = [line for line, n in zip(page.lines, n_filled, strict=True) if n > 1]
            table = table_under(path, page, numbers, rows or page.lines)
    if not table.lines:
        raise HemilError(f"{path} has a header and no rows. Give a table with its rows.")
    return table


def _has_slides_in_header(table: Table, on_disk: SlideIndex) -> bool:
    return any(on_disk.find(name) for name in table.columns)


def _header_is_a_row(table: Table) -> bool:
    """A class turns up again further down; a column's name does not."""
    return any(name in table.values(index) for index, name in enumerate(table.columns))


def _name_usual_columns(source: Source) -> None:
    table = source.table
    # TCGA's own `patient_id` is the last part of the barcode alone.
    if (index := table.find("bcr_patient_barcode")) is not None:
        source.roles.setdefault("patient", index)
    for role, keys in _USUAL_NAMES.items():
        for key in keys if role not in source.roles else ():
            if (index := table.find(key)) is not None and index != source.roles.get("label"):
                source.roles[role] = index
                break
    for role in ("mask", "annotation"):  # Unless they hold remarks.
        if role in source.roles and not any(
            map(_FILE_NAME.search, table.values(source.roles[role]))
        ):
            del source.roles[role]
    for index in source.spare_columns():
        name = table.columns[index]
        if column_key(name) == "split" or (
            (column_key(name) in SPLIT_NAMES or name.isdigit()) and holds_splits(table, index)
        ):
            source.roles.setdefault("split", index)


def _choose_slide_column(source: Source, candidates: list[int], on_disk: SlideIndex) -> None:
    table = source.table
    matches = {
        index: found
        for index in candidates
        if any(found := [on_disk.find(table.cell(line, index)) for line in table.lines])
    }
    if not matches:
        return
    best = max(matches, key=lambda index: sum(len(files) == 1 for files in matches[index]))
    if any(
        ours and theirs and set(ours).isdisjoint(theirs)
        for found in matches.values()
        for ours, theirs in zip(matches[best], found, strict=True)
    ):
        raise HemilError(
            "More than one column could name the slides. Choose with --slide-column:"
            + source.describe(list(matches))
        )
    source.roles["slide"] = best


def _place_table(source: Source, on_disk: SlideIndex, links_patients: bool) -> None:
    """Find out whether a table with no usual column of slides is of slides or of patients."""
    table = source.table
    if "patient" in source.roles and links_patients:
        return
    # If a column is called `slide` and matches nothing, row numbers that do match are chance.
    if all(table.find(key) is None for key in SLIDE_NAMES):
        named = [index for index, name in enumerate(table.columns) if name]
        _choose_slide_column(source, named, on_disk)
    if "slide" in source.roles:
        return
    if any(TCGA_PATIENT.search(path.name) for path in on_disk.files) and not is_manifest(table):
        for index in range(len(table.columns)):
            if (values := table.values(index)) and all(map(TCGA_PATIENT.fullmatch, values)):
                source.roles["patient"] = index
                return
    raise HemilError(
        f"No column of {table.path} names the files in {on_disk.root} "
        f"({quoted([path.name for path in on_disk.files], 3)}). Check --slides, or choose with "
        "--slide-column. A table of patients needs a second table that gives each slide's "
        f"patient (--patient-column). The columns are:{source.describe()}"
    )


def _check_patient_columns(sources: list[Source]) -> None:
    """Refuse to match one table's `case_id` to the `patient_id` of another that has both."""
    named = [source for source in sources if "patient" in source.roles]
    for first, second in permutations(named, 2):
        name, own = (s.table.columns[s.roles["patient"]] for s in (first, second))
        if second.table.find(name) not in (None, second.roles["patient"]) and (
            column_key(own) != "bcrpatientbarcode"
        ):
            raise HemilError(
                f"{first.table.path.name} names patients by '{name}', and {second.table.path.name} "
                f"has both that and '{own}'. If each patient has one '{name}', give "
                f"`--patient-column {name}`. If not, add '{own}' to {first.table.path.name}."
            )


def _choose_label_column(sources: list[Source]) -> None:
    columns: dict[str, list[tuple[Source, int]]] = {}
    for source in sources:
        for index in source.spare_columns():
            key = column_key(source.table.columns[index])
            if key and key not in SLIDE_NAMES and key not in PATIENT_NAMES:
                columns.setdefault(key, []).append((source, index))

    def n_classes(key: str) -> int:
        return len({value_key(text) for s, index in columns[key] for text in s.table.values(index)})

    def is_camelyon16(key: str) -> bool:
        return all(
            "slide" in s.roles and is_camelyon16_label(s.table, s.roles["slide"], index)
            for s, index in columns[key]
        )

    varying = [key for key in columns if n_classes(key) > 1] or list(filter(n_classes, columns))
    if "label" in columns:
        chosen = ["label"]
    elif len(varying) == 1 and n_classes(varying[0]) <= MAX_CLASSES:
        chosen = varying
    else:
        chosen = list(filter(is_camelyon16, varying))
    if len(chosen) == 1:
        for source, index in columns[chosen[0]]:
            source.table.find(chosen[0])  # Refuses two columns of this name.
            source.roles["label"] = index
    elif varying:
        options = "".join(s.describe([index]) for key in varying for s, index in columns[key])
        raise HemilError(
            "Which column holds the labels? Choose one column of classes with --label-column, or "
            f"outcomes of any kind with --targets:{options}"
        )
