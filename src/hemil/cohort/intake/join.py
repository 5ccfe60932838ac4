"""Join slide files to the rows of label tables."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hemil.cohort.columns import split_of
from hemil.cohort.intake.clam import read_splits
from hemil.cohort.intake.layouts import (
    TCGA_NORMAL,
    camelyon16_splits,
    is_manifest,
    manifest_labels,
    tcga_projects,
)
from hemil.cohort.intake.roles import Source
from hemil.cohort.intake.slide_index import SlideIndex
from hemil.cohort.rows import TCGA_PATIENT
from hemil.cohort.spreadsheet import Line
from hemil.errors import HemilError, refuse
from hemil.outcomes.numbers import read_numbers
from hemil.spelling import column_key, is_empty, label_key, looks_missing, value_key
from hemil.wording import counted, quoted, some

SPLIT_ORDER = ("test", "val", "train")


@dataclass
class Joined:
    """What the tables say of each slide, and what matched nothing."""

    slides: dict[Path, dict[str, str]] = field(default_factory=dict)
    """Each matched file's patient, label and other roles, as far as known."""
    kept: dict[Path, dict[str, str]] = field(default_factory=dict)
    """Its cells in all other columns."""
    columns: dict[str, str] = field(default_factory=dict)
    """The names of those columns, by their `column_key`."""
    without_split: list[Path] = field(default_factory=list)
    leaking: list[Path] = field(default_factory=list)
    """Left out, because another slide of their patient is held out elsewhere."""
    rows_without_slide: list[tuple[str, str]] = field(default_factory=list)
    """The name in each such row, and its place."""
    notes: list[str] = field(default_factory=list)


def join(sources: list[Source], on_disk: SlideIndex, outcomes: Collection[str]) -> Joined:
    """Match the tables to the files, or raise one error that lists every contradiction."""
    joiner = _Joiner(on_disk, {*tcga_projects([s.table.path for s in sources]).values()}, outcomes)
    by_name = {}
    if not outcomes and not any("label" in source.roles for source in sources):
        by_name = manifest_labels([s.table.path for s in sources if is_manifest(s.table)])
    for source in sources:
        if "slide" in source.roles:
            joiner.add_slides(source, by_name.get(source.table.path, ""))
    if all("slide" not in source.roles for source in sources):
        joiner.add_barcodes(on_disk.files)
    for source in sources:
        if "slide" not in source.roles:
            joiner.add_patients(source)
    refuse([*joiner.problems, *_unlike_numbers(sources)], "the tables")

    joined = joiner.joined
    for path, values in joined.slides.items():
        if path in joiner.barcodes:
            values.setdefault("patient", joiner.barcodes[path])
    if joiner.normals:
        joined.notes.append(
            f"Normal tissue, by the barcode: {counted(len(joiner.normals), 'slide')}. The label of "
            "a patient or project describes the tumour, so these get none."
        )
    if joiner.unsettled:
        columns = sorted({column for _, column in joiner.unsettled})
        joined.notes.append(f"Left empty where rows of one slide disagree: {quoted(columns)}.")
    if joiner.missing:
        joined.notes.append(f"Cells that say {quoted(sorted(joiner.missing))} count as empty.")
    if not any("split" in values for values in joined.slides.values()):
        ids = {on_disk.slide_id(path): values for path, values in joined.slides.items()}
        if official := camelyon16_splits(ids):
            joined.notes.append("These are Camelyon16's names, so `test_*` is the test split.")
            for slide_id, split in official.items():
                ids[slide_id]["split"] = split
    return joined


def _unlike_numbers(sources: list[Source]) -> Iterator[str]:
    """Say where one table's decimal mark would decide how another's `1,125` is read."""
    columns: dict[str, list[tuple[Source, list[str]]]] = defaultdict(list)
    for source in sources:
        for index in source.kept_columns:
            columns[column_key(source.names[index])].append((source, source.table.values(index)))
    for parts in (parts for parts in columns.values() if len(parts) > 1):
        merged = read_numbers(text for _, texts in parts for text in texts)
        for source, texts in parts:
            own = read_numbers(texts)
            if odd := [t for t in texts if isinstance(merged[t], float) and merged[t] != own[t]]:
                yield (
                    f"{source.table.path.name} has '{odd[0]}', which beside the other tables would "
                    f"be read as {merged[odd[0]]:g}. Write all tables with one decimal mark, and "
                    "with no thousands separator."
                )


@dataclass
class _Joiner:
    on_disk: SlideIndex
    projects: set[str]
    """The TCGA projects that the tables' names mention."""
    outcomes: Collection[str]
    """The targets' columns."""
    joined: Joined = field(default_factory=Joined)
    problems: list[str] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)
    _places: dict[tuple[Path, str], str] = field(default_factory=dict)
    unsettled: set[tuple[Path, str]] = field(default_factory=set)
    normals: set[Path] = field(default_factory=set)
    barcodes: dict[Path, str] = field(default_factory=dict)

    @cached_property
    def has_tumours(self) -> bool:
        return not all(TCGA_NORMAL.match(path.name) for path in self.on_disk.files)

    def add_slides(self, source: Source, label: str) -> None:
        table, before = source.table, set(self.joined.slides)
        for line in table.lines:
            name, place = table.cell(line, source.roles["slide"]), table.place(line)
            files = self.on_disk.find(name)
            if not files:
                self.joined.rows_without_slide.append((name, place))
            elif len(files) > 1:
                self.problems.append(
                    f"{place}: '{name}' could be {some(map(str, files))}. "
                    "Give its folder and extension in the table, or move the other files away."
                )
            else:
                self._record(files[0], source, line, label)
        added = [path for path in self.joined.slides if path not in before]
        if label:
            self.joined.notes.append(
                f"{table.path.name}: label '{label}' from the manifest's name."
            )
        self.add_barcodes(added)

    def add_barcodes(self, files: list[Path]) -> None:
        for path in files:
            if barcode := TCGA_PATIENT.search(path.name):
                self.barcodes[path] = barcode[0]

    def add_patients(self, source: Source) -> None:
        named = {path: v["patient"] for path, v in self.joined.slides.items() if "patient" in v}
        slides_of: dict[str, list[Path]] = {}
        for path, patient in (self.barcodes | named).items():
            slides_of.setdefault(value_key(patient), []).append(path)
        table = source.table
        for line in table.lines:
            patient = table.cell(line, source.roles["patient"])
            if value_key(patient) not in slides_of:
                self.joined.rows_without_slide.append((patient, table.place(line)))
            for path in slides_of.get(value_key(patient), []):
                self._record(path, source, line)

    def _record(self, path: Path, source: Source, line: Line, label: str = "") -> None:
        table, place = source.table, source.table.place(line)
        self.problems += table.faults(line, list(source.roles.values()))
        known = self.joined.slides.setdefault(path, {})
        cells = {role: table.cell(line, i) for role, i in source.roles.items() if role != "slide"}
        cells.setdefault("label", label)
        is_inherited = "slide" not in source.roles or label in self.projects
        is_normal = is_inherited and TCGA_NORMAL.match(path.name) and self.has_tumours
        if is_normal and (cells.pop("label") or self.outcomes):
            self.normals.add(path)
        for role in ("mask", "annotation"):
            if not is_empty(cells.get(role, "")):
                cells[role] = self._located(cells[role].replace("\\", "/"), table.path.parent)
        if not (is_normal and "slide" not in source.roles):
            self._keep(path, source, line)
        for role, text in cells.items():
            key = {"split": split_of, "label": label_key}.get(role, value_key)
            if looks_missing(text):
                self.missing.add(text)
            elif text and role not in known:
                known[role], self._places[path, role] = text, place
            elif text and key(text) != key(known[role]):
                self.problems.append(
                    f"{path.name} has the {role} '{known[role]}' ({self._places[path, role]}) "
                    f"and '{text}' ({place}). Keep one."
                )

    def _located(self, text: str, beside: Path) -> str:
        """Return the full path of a file that is named from the table's folder or the slides'."""
        expanded = os.path.expanduser(text)  # noqa: PTH111 (pathlib raises for `~nobody`)
        places = [folder / expanded for folder in (beside, self.on_disk.root)]
        return os.path.realpath(next(filter(os.path.exists, places), places[0]))

    def _keep(self, path: Path, source: Source, line: Line) -> None:
        kept, table = self.joined.kept.setdefault(path, {}), source.table
        for index in source.kept_columns:
            name = source.names[index]
            if column_key(name) == "label" and not self.outcomes:  # The sheet has its own.
                if index == source.roles.get("label"):
                    continue
                name = f"original_{name}"
            column, text = (
                self.joined.columns.setdefault(column_key(name), name),
                table.cell(line, index),
            )
            earlier = kept.get(column, "")
            if column in self.outcomes and index in line.faults:
                self.problems += table.faults(line, [index])
            if (path, column) in self.unsettled or not text or (earlier and looks_missing(text)):
                continue
            if not earlier or looks_missing(earlier) or label_key(earlier) == label_key(text):
                kept[column] = text
            elif column in self.outcomes:
                self.problems.append(
                    f"{table.place(line)}: {column} is '{text}', but an earlier row gives "
                    f"{path.name} '{earlier}'. Keep one."
                )
            else:
                del kept[column]
                self.unsettled.add((path, column))


def add_splits(joined: Joined, on_disk: SlideIndex, paths: list[Path]) -> None:
    """Give the slides their splits from CLAM's files, and leave out the patients not in them."""
    cells, note = read_splits(paths)
    slides_of = defaultdict(list)
    for path, values in joined.slides.items():
        slides_of[value_key(values.get("patient", ""))].append(path)
    # pandas writes the id 12 as 12.0 in a column with gaps.
    by_slide = {name: on_disk.find(name) or on_disk.find(value_key(name)) for name in cells}
    by_patient = {name: slides_of.get(value_key(name), []) for name in cells}
    named = max(by_slide, by_patient, key=lambda found: sum(map(bool, found.values())))
    placed = {path: cells[name] for name, files in named.items() for path in files}
    if not placed.keys() & joined.slides.keys():
        raise HemilError(
            f"{paths[0]} names none of the slides or patients: it has {quoted(cells, 3)}. "
            "Check --splits."
        )
    joined.notes += filter(None, [note])
    joined.rows_without_slide += [(name, str(paths[0])) for name in cells if not named[name]]
    leaks: set[str] = set()
    for patient, files in slides_of.items():
        # Published splits are often by slide. Keeping the test slides keeps results comparable.
        places = [placed[path] for path in files if patient and path in placed]
        own = min(places, key=lambda p: (SPLIT_ORDER.index(p["split"]), -len(p)), default=None)
        for path in files:
            if (place := placed.get(path, own)) and own in (None, place):
                joined.slides[path] |= place
            else:
                (joined.leaking if place else joined.without_split).append(path)
                patient_id = joined.slides.pop(path).get("patient", "")
                leaks |= {patient_id} if place else set()
    if leaks:
        joined.notes.append(
            f"The split files have {counted(len(leaks), 'patient')} in more than one split or "
            f"fold ({quoted(sorted(leaks))}), which would leak. Each keeps only the slides of one: "
            "test before val before train."
        )
