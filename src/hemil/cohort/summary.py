"""A study in a few lines: its patients by cohort, split and class."""

from hemil.cohort.review import patients_per_class
from hemil.cohort.sheets import group_rows
from hemil.cohort.study import Study
from hemil.wording import counted

MAX_CLASSES_SHOWN = 12
_SPLIT_ORDER = ("train", "val", "test", "unlabelled")


def describe_study(study: Study) -> str:
    classes = study.classes[:MAX_CLASSES_SHOWN]
    parts = group_rows(study.slides, lambda s: (s.cohort, _SPLIT_ORDER.index(str(s.split))))
    table = [["cohort", "split", *classes, "all", "slides"]]
    for (cohort, split), slides in sorted(parts.items()):
        counts = patients_per_class(slides)
        numbers = [*(counts[name] for name in classes), len({s.patient_id for s in slides})]
        table.append([cohort, _SPLIT_ORDER[split], *(f"{n:,}" for n in [*numbers, len(slides)])])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if index < 2 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in table
    ]
    n_patients = len({slide.patient_id for slide in study.slides})
    title = f"{counted(len(study.slides), 'slide')} of {counted(n_patients, 'patient')}"
    if study.classes:
        title += f", {counted(study.n_folds, 'fold')}"
    if study.positive is not None:
        title += f". The positive class is '{study.positive}'"
    return "\n  ".join([f"{title}.\n\nPatients per class and split", *lines])
