"""Find out whether site or scanner gives an outcome away, and if so make folds that hold it out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, get_args

from hemil.cohort.stratify import draw_folds, folds_serve, site_groups
from hemil.cohort.study import SlideRow, Source, Target
from hemil.config import EvaluationSettings
from hemil.outcomes import Outcome, Task
from hemil.outcomes.association import Association
from hemil.outcomes.reading import Reader, reader_for
from hemil.warning import StudyWarning

# Two sites with 40% and 60% of one class have V = 0.2; site alone then gives an AUC of 0.6.
MIN_STRENGTH = 0.2
MAX_P = 0.01
DECISIVE_STRENGTH = 0.8


Patients = Iterable[tuple[str, str | None, Outcome | None]]
"""For each slide, its patient's id, where it comes from, and its outcome."""


def _association(patients: Patients, reader: Reader[Any], least: float) -> Association | None:
    """Return how source and outcome go together, if beyond chance and at least this strongly."""
    pairs = [(source, y) for _, source, y in dict.fromkeys(patients) if source is not None]
    if len({source for source, _ in pairs}) < 2:
        return None
    found = reader.association(*zip(*pairs, strict=True))
    strength, p, _ = found
    return None if strength < least or p > MAX_P else found


def _confounding(slides: list[SlideRow], column: str, reader: Reader[Any]) -> str | None:
    """Describe how the slides' site, scanner or cohort predicts their outcome, if it does."""
    patients = ((s.patient_id, getattr(s, column), s.outcome) for s in slides)
    if (found := _association(patients, reader, MIN_STRENGTH)) is None:
        return None
    *_, detail = found
    return (
        f"The {reader.noun} is confounded with {column}: {column} predicts it among the training "
        f"patients ({detail.format(source=column)}). A model can score by recognising the {column}."
    )


def site_decides(task: Task, patients: Patients) -> bool:
    """Whether a patient's site all but gives their outcome."""
    return _association(patients, reader_for(task), DECISIVE_STRENGTH) is not None


def _warning(text: str, serious: bool = True) -> StudyWarning:
    return StudyWarning(
        "Where a slide comes from predicts its outcome", text, serious, "confounding"
    )


def hold_out_sources(
    target: Target, training: list[SlideRow], reader: Reader[Any], settings: EvaluationSettings
) -> Target:
    """Warn of each source that predicts the outcome, and give site folds by the first that can."""
    warnings: list[StudyWarning] = []
    for source in get_args(Source):
        if (text := _confounding(training, source, reader)) is None:
            continue
        if not warnings:
            target = replace(target, held_out=source)
        if source == settings.group_by:
            advice = "All splits and folds here already hold whole sites out."
        elif not (folds := _hold_out(training, source, reader, settings)):
            advice = (
                f"Too few {source}s have each {reader.noun} to hold {source}s out, so no result "
                f"here can tell it from the {source}. Test on slides from other {source}s."
            )
        elif target.site_folds:
            advice = "Only sites are held out. To hold out scanners, give them as `site`."
        else:
            advice = (
                f"It is also cross-validated with whole {source}s held out (split `val-sites`)."
            )
            target = replace(target, site_folds=folds, held_out=source)
        warnings.append(_warning(f"{text} {advice}", serious=source != settings.group_by))
    if not warnings and (text := _confounding(training, "cohort", reader)):
        advice = "If cohorts differ in hospital, give that in a `site` column."
        warnings.append(_warning(f"{text} {advice}"))
    return replace(target, warnings=[*warnings, *target.warnings])


def _hold_out(
    slides: list[SlideRow], source: Source, reader: Reader[Any], settings: EvaluationSettings
) -> dict[str, int]:
    """Return each slide's fold, in as many folds as can serve the target; none if two cannot."""
    groups, readers = site_groups(slides, source), {"": reader}
    for n_folds in range(settings.folds, 1, -1):
        folds = draw_folds(groups, readers, n_folds, {}, settings.seed)
        if folds_serve(groups, readers, folds, n_folds):
            return {s.slide_id: folds[group.name] for group in groups for s in group.slides}
    return {}
