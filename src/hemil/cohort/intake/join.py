"""Join slide files to the rows of label tables."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from hemil.cohort.columns import split_of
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
from hemil.errors import refuse
from hemil.spelling import label_key, looks_missing, value_key
from hemil.wording import counted, quoted, some


@dataclass
class Joined:
    """What the tables say of each slide, and what matched nothing."""

    slides: dict[Path, dict[str, str]] = field(default_factory=dict)
    """Each matched file's patient, label, site, split, cohort and mpp, as far as known."""
    rows_without_slide: list[tuple[str, str]] = field(default_factory=list)
    """The name in each such row, and its place."""
    notes: list[str] = field(default_factory=list)


def join(sources: list[Source], on_disk: SlideIndex) -> Joined:
    """Match the tables to the files, or raise one error that lists every contradiction."""
    joiner = _Joiner(on_disk, {*tcga_projects([s.table.path for s in sources]).values()})
    by_name = {}
    if not any("label" in source.roles for source in sources):
        by_name = manifest_labels([s.table.path for s in sources if is_manifest(s.table)])
    for source in sources:
        if "slide" in source.roles:
            joiner.add_slides(source, by_name.get(source.table.path, ""))
    if all("slide" not in source.roles for source in sources):
        joiner.add_barcodes(on_disk.files)
    for source in sources:
        if "slide" not in source.roles:
            joiner.add_patients(source)
    refuse(joiner.problems, "the tables")

    joined = joiner.joined
    for path, values in joined.slides.items():
        if path in joiner.barcodes:
            values.setdefault("patient", joiner.barcodes[path])
    if joiner.normals:
        joined.notes.append(
            f"Normal tissue, by the barcode: {counted(len(joiner.normals), 'slide')}. The label of "
            "a patient or project describes the tumour, so these get none."
        )
    if joiner.missing:
        joined.notes.append(f"Cells that say {quoted(sorted(joiner.missing))} count as empty.")
    if not any("split" in values for values in joined.slides.values()):
        ids = {on_disk.slide_id(path): values for path, values in joined.slides.items()}
        if official := camelyon16_splits(ids):
            joined.notes.append("These are Camelyon16's names, so `test_*` is the test split.")
            for slide_id, split in official.items():
                ids[slide_id]["split"] = split
    return joined


@dataclass
class _Joiner:
    on_disk: SlideIndex
    projects: set[str]
    """The TCGA projects that the tables' names mention."""
    joined: Joined = field(default_factory=Joined)
    problems: list[str] = field(default_factory=list)
    missing: set[str] = field(default_factory=set)
    _places: dict[tuple[Path, str], str] = field(default_factory=dict)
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
        if cells["label"] and is_inherited and TCGA_NORMAL.match(path.name) and self.has_tumours:
            self.normals.add(path)
            del cells["label"]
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
