"""What is predicted once: a slide, or the slides of a patient that share an outcome."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from hemil.cohort.study import SlideRow
from hemil.outcomes import Outcome


@dataclass(frozen=True)
class Case:
    patient_id: str
    outcome: Outcome | None
    slides: list[SlideRow]


def cases_of(slides: Iterable[SlideRow]) -> list[Case]:
    """Gather each patient's slides. Those that differ in outcome stay separate cases."""
    gathered = defaultdict(list)
    for slide in slides:
        gathered[slide.patient_id, slide.outcome].append(slide)
    return [Case(*key, own) for key, own in gathered.items()]


def cohorts_with_mixed_patients(slides: list[SlideRow]) -> set[str]:
    """Return the cohorts in which some patient's slides differ in outcome, as lymph nodes do."""
    n_cases = Counter(case.patient_id for case in cases_of(slides) if case.outcome is not None)
    return {slide.cohort for slide in slides if n_cases[slide.patient_id] > 1}
