"""What is predicted once: a slide, or the slides of a patient that share an outcome."""

from collections import defaultdict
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
        gathered[slide.patient_id, slide.label].append(slide)
    return [Case(*key, own) for key, own in gathered.items()]
