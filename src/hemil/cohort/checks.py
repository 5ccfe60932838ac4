"""What stops a study from being trained on, and what its reader should know."""

from collections.abc import Iterator

from hemil.cohort.copies import find_copies, list_copies
from hemil.cohort.sheets import group_rows
from hemil.cohort.study import SlideRow, Study
from hemil.config import Config
from hemil.outcomes.reading import reader_for
from hemil.spelling import looks_missing
from hemil.warning import StudyWarning
from hemil.wording import counted, quoted


def find_obstacles(study: Study, way_out: str = "Lower `evaluation.folds`.") -> list[str]:
    """Return why no model can be trained, for a study as one target sees it."""
    reader = reader_for(study.task)
    slides = [slide for slide in study.slides if slide.outcome is not None]
    if not slides:
        return [
            f"No slide has a label. Fill in {quoted(reader.settings.columns)}, or name another "
            "column in the config."
        ]
    training = [slide for slide in slides if slide.is_training]
    if not training:
        return [
            "No labelled slide is left to train on. Add a sheet of training slides; or, to apply "
            "a trained model to these, use `hemil predict`."
        ]
    if obstacle := reader.too_few(slides, training, study.n_folds):
        return [obstacle]
    parts: dict[int | None, str] = {n: f"Fold {n} of {study.n_folds}" for n in range(study.n_folds)}
    if study.n_folds == 1:
        parts = {None: "Split `train`", 0: "Split `val`"}
        way_out = "Move patients between `train` and `val`, or mark no row `val`."
    return [
        f"{part} has {lacking}. {way_out}"
        for fold, part in parts.items()
        if (lacking := reader.lacking({s.outcome for s in training if s.fold == fold}))
    ]


def missing_inputs(slides: list[SlideRow], config: Config) -> list[str]:
    """Return the rows that lack the file which one of the encoders reads."""
    columns = {"path" if e.reads_slides else "features": e.name for e in config.encoders}
    return [
        f"{slide.place}: encoder '{encoder}' needs a file in the column `{column}`. Fill it in, "
        "or change `encoders` (`imported` reads `features`, the others `path`)."
        for slide in slides
        for column, encoder in columns.items()
        if getattr(slide, column) is None
    ]


def patient_warnings(slides: list[SlideRow]) -> Iterator[StudyWarning]:
    if unnamed := [slide for slide in slides if not slide.patient_is_known]:
        yield StudyWarning(
            "Patients are not given",
            f"{len(unnamed):,} of {counted(len(slides), 'slide')} have no `patient_id`, so each "
            "counts as its own patient. If a patient has several slides, the metrics are too high.",
            serious=any(slide.split != "unlabelled" for slide in unnamed),
        )
    several = _with_several_slides(slides)
    for patient in filter(looks_missing, several):
        yield StudyWarning(
            "A placeholder counts as a patient",
            f"{len(several[patient]):,} slides have the patient_id '{patient}', and count as one "
            "patient. If it means that the patient is unknown, empty those cells.",
        )
    if shared := [p for p, rows in several.items() if len({row.cohort for row in rows}) > 1]:
        yield StudyWarning(
            "Cohorts share patients",
            f"The cohorts share {counted(len(shared), 'patient')} ({quoted(shared)}), each kept "
            "in one split. If these are different people, give them different ids.",
        )


def outcome_warnings(study: Study) -> Iterator[StudyWarning]:
    """Yield what could make a reader misjudge one target's results."""
    reader = reader_for(study.task)
    slides = [slide for slide in study.slides if slide.outcome is not None]

    def differ(rows: list[SlideRow]) -> bool:
        return len({row.outcome for row in rows}) > 1

    if copies := list(filter(differ, find_copies(slides))):
        yield StudyWarning(
            "Copies have different labels",
            f"Copies of one slide have different labels ({list_copies(copies)}). "
            "Correct the label, or the file.",
            serious=True,
        )
    if mixed := [patient for patient, rows in _with_several_slides(slides).items() if differ(rows)]:
        yield StudyWarning(
            "A patient's slides differ",
            f"Slides of one patient differ in label for {counted(len(mixed), 'patient')} "
            f"({quoted(mixed)}). Each slide is learnt with its own label.",
        )
    parts = group_rows(slides, lambda slide: (slide.cohort, slide.split == "test"))
    for (cohort, is_test), rows in sorted(parts.items()):
        if sign := reader.other_unit(study.task, rows):
            text = (
                f"In the {'test' if is_test else 'training'} split of cohort '{cohort}', {sign}. "
                "If its unit differs, errors and calibration are wrong: give all in one unit."
            )
            yield StudyWarning("Outcomes may be in another unit", text, serious=True)
    tests = group_rows(slides, lambda slide: slide.cohort if slide.split == "test" else None)
    if not tests and differ(slides):
        yield StudyWarning(
            "No test patients",
            "There are no test patients. Calibration and cut-offs are fitted on the out-of-fold "
            "scores that they are judged on, so confirm the figures on new patients.",
            topic="test_size",
        )
    for cohort, rows in sorted(tests.items()):
        if weakness := reader.weak_test(rows):
            text = f"The test split of cohort '{cohort}' has {weakness}."
            yield StudyWarning("Few test patients", text, topic="test_size")


def _with_several_slides(slides: list[SlideRow]) -> dict[str, list[SlideRow]]:
    patients = group_rows(slides, lambda slide: slide.patient_id)
    return dict(sorted((patient, rows) for patient, rows in patients.items() if len(rows) > 1))
