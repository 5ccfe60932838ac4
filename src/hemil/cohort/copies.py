"""Patients who must stay together although their ids differ, because they may be one person."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial

from hemil.cohort.draws import REDRAW, Draws
from hemil.cohort.rows import TCGA_PATIENT
from hemil.cohort.sheets import group_rows, link_rows
from hemil.cohort.study import SlideRow
from hemil.errors import refuse
from hemil.spelling import name_key, value_key
from hemil.warning import StudyWarning
from hemil.wording import counted, quoted, some

MAX_SLIDES_A_PATIENT = 12
MIN_PATIENTS = 6
MAX_LOOKALIKES = 4
"""More files that look the same are blanks or phantoms, and no copies."""
_ALIKE = "have like ids, slides of one case number, or files that look the same"
# Where a case number can end: `patient_004_node_4`, `C3L-03262-22`, `S19-1041A2`.
_CASE_END = re.compile(r"\d(?=[\W_]|(?:[a-z]\d{0,2})?$)")
_ID_PARTS = re.compile(r"[^\W\d_]+|\d+")


def join_patients(rows: list[SlideRow], draws: Draws) -> tuple[list[SlideRow], list[StudyWarning]]:
    """Give one `group` to patients who share a copy or have like ids; also return warnings."""
    if find_copies(rows):
        rows = _grouped(rows, link_rows(rows, lambda row: ((row.patient_id,), *row.contents)))
    copies = find_copies(rows)
    groups = group_rows(rows, lambda row: row.group)
    refuse(
        [
            f"Copies of one slide are on both sides of a split: {_describe(same)} "
            f"({some((row.place for row in same), 3)}). Keep one row of them, or give their "
            "patients the same `split` and `fold`."
            + f" {REDRAW}"
            * (not any(row.split for row in same))
            for same in copies
            if same[0].group and _are_apart(groups[same[0].group], draws)
        ]
    )
    warnings = []
    if copies:
        text = (
            f"Some slides are copies of one another ({list_copies(copies)}). They and their "
            "patients share a split and a fold, but each copy counts as a slide: keep one of each."
        )
        warnings.append(StudyWarning("Repeated slides", text))

    # Likeness is only a hint, so it never overrules a sheet or an earlier draw.
    joined: list[list[SlideRow]] = []
    apart: list[list[SlideRow]] = []
    n_alike = Counter(look for row in rows for look in row.looks)
    for slides in link_rows(rows, partial(_likenesses, _case_numbers(rows), n_alike)):
        if len({slide.group_id for slide in slides}) > 1:
            (apart if _are_apart(slides, draws) else joined).append(slides)
    advice = "If they are one, give them one `patient_id`."
    if joined:
        text = (
            f"Some patients {_ALIKE} ({_patients(joined)}). They count as different patients, "
            f"and share a split and a fold. {advice}"
        )
        warnings.append(StudyWarning("Patients who may be one person", text))
    if apart:
        text = (
            "Patients who may be one person are in different splits or folds, by the sheet or an "
            f"earlier draw: they {_ALIKE} ({_patients(apart)}). {advice}"
        )
        warnings.append(StudyWarning("A patient may be in two splits", text, serious=True))
    return _grouped(rows, joined), warnings


def find_copies(rows: list[SlideRow]) -> list[list[SlideRow]]:
    n_rows = Counter(content for row in rows for content in row.contents)
    shared = [row for row in rows if any(n_rows[content] > 1 for content in row.contents)]
    return [same for same in link_rows(shared, lambda row: row.contents) if same[1:]]


def _case_numbers(rows: list[SlideRow]) -> dict[str, str]:
    """Return the start of each slide's id that may name the patient of a row that gives none."""
    if all(row.patient_is_known for row in rows):
        return {}
    starts = {}
    for row in rows:
        key = name_key(row.slide_id)
        starts[row.slide_id] = [key[: end.end()] for end in _CASE_END.finditer(key)]
    n_slides = Counter(start for found in starts.values() for start in found)
    n_of_class = Counter((start, row.outcome) for row in rows for start in starts[row.slide_id])
    class_sizes = Counter(row.outcome for row in rows)
    # A start that many slides share, or most of a class, is a year, a batch or the label.
    most = min(MAX_SLIDES_A_PATIENT, len(rows) // MIN_PATIENTS)
    common = {start for start, n in n_slides.items() if n > most} | {
        start for (start, label), n in n_of_class.items() if label and n > class_sizes[label] / 2
    }
    cases = {
        slide_id: next((start for start in found if start not in common), "")
        for slide_id, found in starts.items()
    }
    wanted = {cases[row.slide_id] for row in rows if not row.patient_is_known} - {""}
    return {slide_id: case for slide_id, case in cases.items() if case in wanted}


def _likenesses(cases: dict[str, str], n_alike: Counter[str], row: SlideRow) -> Iterator[Hashable]:
    yield row.group_id
    yield from ((look, row.outcome) for look in row.looks if n_alike[look] <= MAX_LOOKALIKES)
    patient = row.patient_id if row.patient_is_known else None
    for name in filter(None, [patient, cases.get(row.slide_id)]):
        # Two hospitals may each number their patients from 1.
        yield row.site, *(part.lstrip("0") for part in _ID_PARTS.findall(name_key(name)))
    for name in (row.slide_id, *(path.name for path in (row.path, row.features) if path)):
        if barcode := TCGA_PATIENT.search(name):
            yield (barcode[0].upper(),)


def _grouped(rows: list[SlideRow], groups: list[list[SlideRow]]) -> list[SlideRow]:
    names: dict[str, str] = {}
    for slides in groups:
        if len(patients := {slide.patient_id for slide in slides}) > 1:
            names.update(dict.fromkeys(patients, min(patients, key=value_key)))
    return [
        row.but(group=names[row.patient_id]) if row.patient_id in names else row for row in rows
    ]


def _are_apart(slides: list[SlideRow], draws: Draws) -> bool:
    """Whether the sheets, or else earlier draws, put these slides' patients in different places."""
    found: set[str] = set()
    for rows in group_rows(slides, lambda slide: slide.patient_id).values():
        drawn = {"test" if is_test else "train" for is_test in draws.recall(draws.is_test, rows)}
        found |= {r.split or "train" for r in rows if r.split or r.fold is not None} or drawn
    return len(found) > 1 or len({slide.fold for slide in slides} - {None}) > 1


def _describe(same: list[SlideRow]) -> str:
    more = f" = {counted(len(same) - 3, 'other')}" if same[3:] else ""
    return " = ".join(slide.slide_id for slide in same[:3]) + more


def list_copies(copies: list[list[SlideRow]]) -> str:
    return some(map(_describe, copies))


def _patients(groups: list[list[SlideRow]]) -> str:
    return quoted(" / ".join(sorted({s.patient_id for s in slides})[:5]) for slides in groups)
