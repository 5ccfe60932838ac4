"""A fold's slides, and the folder that training it leaves."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Int64

from hemil.cohort.stratify import assign_parts
from hemil.outcomes import Outcome
from hemil.outcomes.patients import Ids

WEIGHTS_FILE = "weights.safetensors"
RECORD_FILE = "fold.json"


@dataclass(frozen=True)
class TrainingSlide:
    slide_id: str
    patient_id: str
    outcome: Outcome
    site: str | None
    bag: Path


def partition(
    groups: Ids, strata: np.ndarray, n_parts: int, seed: int
) -> Int64[np.ndarray, " slide"]:
    """Split whole groups of slides into parts, spreading each stratum as evenly as it allows."""
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    shuffled = np.random.default_rng(seed).permutation(sorted(members))
    counts = {
        group: (Counter(strata[members[group]].tolist()), {None: len(members[group])})
        for group in sorted(shuffled, key=lambda group: -len(members[group]))
    }
    parts = assign_parts(counts, [1.0] * n_parts, {}, relative=False)
    return np.array([parts[group] for group in groups], np.int64)


def halve(
    val: list[TrainingSlide], strata: np.ndarray, train: list[TrainingSlide], seed: int
) -> Int64[np.ndarray, " slide"]:
    """Split the validation slides in two: by site if their sites are held out, else by patient.

    Halves that shared a held-out site would choose each other the epoch that suits that site.
    """
    sites = {slide.site for slide in val} - {None}
    by_site = len(sites) > 1 and sites.isdisjoint(slide.site for slide in train)
    site_of = {slide.patient_id: slide.site for slide in val if by_site and slide.site}
    groups = [site_of.get(slide.patient_id, slide.patient_id) for slide in val]
    return partition(groups, strata, 2, seed)
