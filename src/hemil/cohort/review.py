"""What stops a study from being trained on, and what its reader should know."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable

from hemil.cohort.sheets import group_rows
from hemil.cohort.study import SlideRow
from hemil.config import Config
from hemil.spelling import looks_missing
from hemil.wording import counted, quoted, some

# With fewer patients in a class, the 95% interval of an AUC of 0.8 is wider than about ±0.2.
FEW_TEST_PATIENTS = 10
# Beyond this, comparing every class with every other is slow, and the column is not a class.
MAX_CLASSES_COMPARED = 50
NO_PATIENT = "no `patient_id`"
_NUMBERED = re.compile(r"\d|\b(?:[ivx]+[a-c]?|[a-z])\b|[+-](?:\W|$)", re.IGNORECASE)


def patients_per_class(slides: Iterable[SlideRow]) -> Counter[str]:
    """Count patients by class. One with two labels counts in both."""
    return Counter(label for label, _ in {(s.label, s.patient_id) for s in slides} if label)


def _listed(counts: Counter[str], classes: list[str]) -> str:
    return some((f"'{name}' {counts[name]}" for name in classes), 12)


def find_obstacles(slides: list[SlideRow], classes: list[str], n_folds: int) -> list[str]:
    """Return why no classifier can be trained on these slides, which have their splits."""
    if not classes:
        return ["No slide has a label. Fill in the `label` column, or name another in the config."]
    if len(classes) == 1:
        return [f"Every label is '{classes[0]}'. A classifier needs two classes or more."]
    training = [slide for slide in slides if slide.is_training]
    if not training:
        return [
            "No labelled slide is left to train on. Add a sheet of training slides; or, to apply "
            "a trained model to these, use `hemil predict`."
        ]

    counts = patients_per_class(training)
    # With `val` rows there is one fold, and each class needs a patient on either side of it.
    if scarce := [name for name in classes if counts[name] < max(n_folds, 2)]:
        places = "; ".join([slide.place for slide in slides if slide.label in scarce[:5]][:5])
        return [
            f"Too few patients for {counted(n_folds, 'fold')}: each class needs "
            f"{max(n_folds, 2)} training patients. Patients per class: "
            f"{_listed(patients_per_class(slides), classes)}; of them in training: "
            f"{_listed(counts, classes)}. See the rows of {quoted(scarce)} ({places}). "
            "Add patients, lower `evaluation.folds`, or correct or empty these labels."
        ]
    parts: dict[int | None, str] = {fold: f"Fold {fold} of {n_folds}" for fold in range(n_folds)}
    advice = "Lower `evaluation.folds`; with `group_by: site`, each class needs a site a fold."
    if n_folds == 1:
        parts = {None: "Split `train`", 0: "Split `val`"}
        advice = "Give both `train` and `val` rows of every class, or mark no row `val`."
    folds = {(slide.fold, slide.label) for slide in training}
    return [
        f"{part} has no patient of class {quoted(lacking)}. Training patients per class: "
        f"{_listed(counts, classes)}. {advice}"
        for fold, part in parts.items()
        if (lacking := [name for name in classes if (fold, name) not in folds])
    ]


def missing_inputs(slides: list[SlideRow], config: Config) -> list[str]:
    """Return the rows that lack the file which one of the encoders reads."""
    columns = {"features" if e.kind == "imported" else "path": e.name for e in config.encoders}
    return [
        f"{slide.place}: encoder '{encoder}' needs a file in the column `{column}`. Fill it in, "
        "or change `encoders` (`imported` reads `features`, the others `path`)."
        for slide in slides
        for column, encoder in columns.items()
        if getattr(slide, column) is None
    ]


def find_warnings(slides: list[SlideRow], classes: list[str]) -> list[str]:
    """Return what could make a reader misjudge the results."""
    return [*_patients(slides), *_labels(slides, classes), *_tests(slides, classes)]


def _patients(slides: list[SlideRow]) -> list[str]:
    warnings = []
    if unnamed := sum(not slide.patient_is_known for slide in slides):
        warnings.append(
            f"{unnamed:,} of {counted(len(slides), 'slide')} have {NO_PATIENT}, so each counts "
            "as its own patient. If a patient has several slides, the metrics are too high."
        )
    patients = group_rows(slides, lambda slide: slide.patient_id)
    several = {patient: rows for patient, rows in sorted(patients.items()) if len(rows) > 1}
    warnings += [
        f"{len(rows):,} slides have the patient_id '{patient}', and count as one patient. "
        "If it means that the patient is unknown, empty those cells."
        for patient, rows in several.items()
        if looks_missing(patient)
    ]
    if mixed := [p for p, rows in several.items() if len({r.label for r in rows} - {None}) > 1]:
        warnings.append(
            f"Slides of one patient differ in label for {counted(len(mixed), 'patient')} "
            f"({quoted(mixed)}). Each slide is learnt with its own label."
        )
    if shared := [p for p, rows in several.items() if len({row.cohort for row in rows}) > 1]:
        warnings.append(
            f"The cohorts share {counted(len(shared), 'patient')} ({quoted(shared)}), each kept "
            "in one split. If these are different people, give them different ids."
        )
    return warnings


def _labels(slides: list[SlideRow], classes: list[str]) -> list[str]:
    counts = Counter(slide.label for slide in slides)
    warnings = [
        f"The label '{name}' ({counted(counts[name], 'slide')}) is a class like any other. "
        "If it means that the label is unknown, empty those cells."
        for name in classes
        if looks_missing(name)
    ]
    if 2 < len(classes) <= MAX_CLASSES_COMPARED:
        # `grade 1` and `grade 2`, or `Stage II` and `Stage III`, are meant
        # to differ; `tumor` and `tumour` are not.
        words = [name for name in classes if not _NUMBERED.search(name)]
        warnings += [
            f"'{name}' and '{other}' are two classes. If they are one, spell them alike."
            for index, name in enumerate(words)
            for other in difflib.get_close_matches(name, words[index + 1 :], cutoff=0.9)
        ]
    return warnings


def _tests(slides: list[SlideRow], classes: list[str]) -> list[str]:
    if len(classes) < 2:
        return []
    tests = group_rows(slides, lambda slide: slide.cohort if slide.split == "test" else None)
    if not tests:
        return [
            "There are no test patients. Calibration and threshold are fitted on the out-of-fold "
            "scores that they are judged on, so confirm the figures on new patients."
        ]
    warnings = []
    for cohort, rows in sorted(tests.items()):
        counts = patients_per_class(rows)
        if min(counts[name] for name in classes) < FEW_TEST_PATIENTS:
            effect = "it has no AUC" if len(counts) < 2 else "its metrics are very uncertain"
            warnings.append(
                f"The test split of cohort '{cohort}' has few patients in a class "
                f"({_listed(counts, classes)}), so {effect}."
            )
    return warnings
