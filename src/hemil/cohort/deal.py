"""Deal groups of patients into parts, so that every part gets its share of every stratum."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from hemil.cohort.sheets import group_rows, link_rows
from hemil.cohort.study import SlideRow, Source
from hemil.spelling import value_key

Strata = Counter[Hashable]


@dataclass(frozen=True)
class Group:
    """Slides that stay together: a patient's, or those of sites that share patients."""

    name: str
    """The `value_key` of the patient, or the least of the sites'."""
    slides: list[SlideRow]

    @cached_property
    def by_class(self) -> Strata:
        """Patients in each class. One with two labels counts in both."""
        return Counter(label for label, _ in sorted({(s.label, s.patient_id) for s in self.slides}))

    @cached_property
    def by_cohort_and_class(self) -> Strata:
        members = sorted({(s.cohort, s.label, s.patient_id) for s in self.slides})
        return Counter(member[:2] for member in members)


def patient_groups(slides: list[SlideRow]) -> list[Group]:
    patients = group_rows(slides, lambda slide: slide.group_id)
    return [Group(value_key(patient), rows) for patient, rows in patients.items()]


def site_groups(slides: list[SlideRow], source: Source = "site") -> list[Group]:
    """Return one group a site. A patient seen at two sites joins them; no site counts as one."""

    def site(slide: SlideRow) -> str:
        return value_key(getattr(slide, source) or "")

    joined = link_rows(slides, lambda slide: (slide.group_id, (site(slide),)))
    return [Group(min(map(site, rows)), rows) for rows in joined]


def _lot(name: str, seed: str) -> float:
    """Return a number in [0, 1) that depends on the name and seed alone, on any machine."""
    digest = hashlib.sha256(f"{seed}/{name}".encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:6]) / 2**48


def deal(
    strata: Mapping[str, Sequence[Strata]],
    shares: Sequence[float],
    kept: Mapping[str, int],
    seed: str,
    *,
    fill_first: bool = False,
) -> dict[str, int]:
    """Return the part of each group. Those in `kept` stay, and the others even things out.

    A group has a count of patients per stratum, for each of several ways to stratify; later ways
    break ties. Each group goes where it least raises the sum of count² / (share * total), which
    for single patients is the Sainte-Laguë rule. With `fill_first`, a part that still lacks one
    of the group's strata comes before all others.
    """
    parts = {name: kept[name] for name in strata if name in kept}
    waiting = [name for name in strata if name not in kept]
    if not waiting:
        return parts
    totals: Strata = Counter()
    held: list[Strata] = [Counter() for _ in shares]
    for name, ways in strata.items():
        for way in ways:
            totals.update(way)
            if name in parts:
                held[parts[name]].update(way)

    def turn(name: str) -> tuple[float, str]:
        # Large groups go first, so that small ones can even out the rest; the lot stirs them.
        return -strata[name][0].total() * (1 + _lot(name, seed)), name

    def cost(ways: Sequence[Strata], part: int) -> list[float]:
        counts = held[part]
        lacking = sum(counts[stratum] == 0 for stratum in ways[0]) if fill_first else 0
        rises = (
            sum(n * (counts[stratum] + n / 2) / totals[stratum] for stratum, n in way.items())
            for way in ways
        )
        return [-lacking, *(rise / shares[part] for rise in rises)]

    open_parts = [part for part, share in enumerate(shares) if share > 0]
    for name in sorted(waiting, key=turn):
        _, parts[name] = min((cost(strata[name], part), part) for part in open_parts)
        for way in strata[name]:
            held[parts[name]].update(way)
    return parts


def deal_folds(
    groups: list[Group], n_folds: int, kept: Mapping[str, int], seed: int
) -> dict[str, int]:
    """Return the fold of each group, by its name."""
    strata = {
        group.name: (
            group.by_class,
            group.by_cohort_and_class,
            Counter[Hashable]({None: group.by_class.total()}),
        )
        for group in groups
    }
    return deal(strata, [1.0] * n_folds, kept, f"folds/{seed}", fill_first=True)


def folds_are_whole(groups: list[Group], folds: Mapping[str, int], n_folds: int) -> bool:
    """Whether every fold has every class."""
    filled = {(folds[group.name], label) for group in groups for label in group.by_class}
    return len(filled) == n_folds * len({label for _, label in filled})
