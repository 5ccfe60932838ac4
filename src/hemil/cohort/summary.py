"""A study in a few lines: each target's patients by cohort and split."""

from textwrap import indent
from typing import get_args

import pandas as pd

from hemil.cohort.sheets import group_rows
from hemil.cohort.study import Split, Study
from hemil.outcomes.reading import reader_for
from hemil.wording import counted

_SPLITS = get_args(Split)


def describe_study(study: Study) -> str:
    n_patients = len({slide.patient_id for slide in study.slides})
    title = f"{counted(len(study.slides), 'slide')} of {counted(n_patients, 'patient')}"
    if study.assignments is not None:
        title += f", {counted(study.n_folds, 'fold')}"
    return "\n\n".join([f"{title}.", *(_describe(study.for_target(n)) for n in study.targets)])


def _describe(study: Study) -> str:
    task, reader = study.task, reader_for(study.task)
    parts = sorted(group_rows(study.slides, lambda s: (s.cohort, _SPLITS.index(s.split))).items())
    rows = [
        [
            pd.Series({"cohort": cohort, "split": _SPLITS[split]}),
            pd.Series(reader.counts(labelled) if labelled else {}, dtype=str),
            pd.Series({"patients": len({s.patient_id for s in slides}), "slides": len(slides)}),
        ]
        for (cohort, split), slides in parts
        for labelled in [[slide for slide in slides if slide.outcome is not None]]
    ]
    # Joined side by side, since a class may be called `split` or `slides`.
    table = pd.concat(map(pd.DataFrame, zip(*rows, strict=True)), axis="columns")
    title = f"{task.name} ({task.kind}), in patients. {reader.describe(task)}".strip()
    return f"{title}\n{indent(table.fillna('').to_string(index=False), '  ')}"
