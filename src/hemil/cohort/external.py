"""New slides for a saved model. Those with its outcome in a sheet are a test cohort."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hemil.cohort.checks import outcome_warnings, patient_warnings
from hemil.cohort.sheets import group_rows, read_sheets
from hemil.cohort.study import SlideRow, Study
from hemil.errors import refuse
from hemil.outcomes import Task
from hemil.spelling import name_key
from hemil.warning import StudyWarning


def external_study(
    task: Task, covariates: Sequence[str], sheets: list[Path], files: list[SlideRow]
) -> Study:
    """Return the rows of the sheets, and `files`. The sheets' own splits do not count."""
    read = read_sheets(sheets, {"": task}, covariates)
    reader = read.readers[""]
    slides = [
        row.but(outcome=outcome, split="unlabelled" if outcome is None else "test", fold=None)
        for row, outcome in [
            *((row, reader.outcomes.get(row.slide_id)) for row in read.rows),
            *((row, None) for row in files),
        ]
    ]
    refuse(list(_repeats(slides)), "the slides")
    study = Study(sorted(slides, key=lambda slide: slide.slide_id), task, n_folds=0)
    lead = "Slides with no outcome are predicted, and get no metrics: "
    absent = [note for column in reader.settings.columns for note in read.absent[column]]
    warnings = [*reader.warnings, *(StudyWarning("No outcome", lead + note) for note in absent)]
    if reader.outcomes:
        warnings += [*patient_warnings(study.slides), *outcome_warnings(study)]
    return replace(study, warnings=warnings)


def _repeats(slides: list[SlideRow]) -> Iterator[str]:
    for same in group_rows(slides, lambda row: name_key(row.slide_id)).values():
        if len(same) > 1:
            yield (
                f"{' and '.join(row.place for row in same)} have the same id, "
                f"'{same[0].slide_id}'. Name each once, or list them in a sheet with a `slide_id`."
            )
