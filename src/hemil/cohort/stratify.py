"""Assign groups of slides to parts, so that every part gets its share of every stratum."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hemil.cohort.sheets import group_rows, link_rows
from hemil.cohort.study import SlideRow, Source
from hemil.outcomes.reading import Reader
from hemil.spelling import value_key

Strata = Mapping[Any, int]
Readers = Mapping[str, Reader[Any]]
_ANY_PATIENT = ("", "")


@dataclass(frozen=True)
class Group:
    """Slides that stay together: a patient's, or those of sites that share patients."""

    name: str
    """The `value_key` of the patient, or the least of the sites'."""
    slides: list[SlideRow]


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


def assign_parts(
    groups: Mapping[str, Sequence[Strata]],
    shares: Sequence[float],
    kept: Mapping[str, int],
    *,
    fill_first: bool = False,
    relative: bool = True,
) -> dict[str, int]:
    """Return the part of each group. Those in `kept` stay; the others, in order, even things out.

    A group has a count per stratum, for each of several ways to stratify; later ways break ties.
    Each group goes where it least raises the sum of count² / (share * total), which for single
    patients is the Sainte-Laguë rule. Unless `relative`, a stratum's total is left out of that.
    With `fill_first`, a part that still lacks one of the group's strata comes before all others.
    """
    parts = {name: kept[name] for name in groups if name in kept}
    totals: dict[Hashable, int] = defaultdict(int)
    held: list[dict[Hashable, int]] = [defaultdict(int) for _ in shares]

    def add(counts: dict[Hashable, int], name: str) -> None:
        for way in groups[name]:
            for stratum, n in way.items():
                counts[stratum] += n

    def rise(way: Strata, part: int) -> float:
        counts = held[part]
        terms = [n * (counts[s] + n / 2) / (totals[s] if relative else 1) for s, n in way.items()]
        return sum(terms) / shares[part]

    def least(among: list[int], costs: list[float]) -> list[int]:
        lowest = min(costs)
        return [part for part, cost in zip(among, costs, strict=True) if cost == lowest]

    for name in groups:
        add(totals, name)
        if name in parts:
            add(held[parts[name]], name)
    for name, ways in groups.items():
        if name in parts:
            continue
        best = [part for part, share in enumerate(shares) if share > 0]
        if fill_first:
            best = least(best, [-[held[part][s] for s in ways[0]].count(0) for part in best])
        for way in ways:
            if len(best) > 1:
                best = least(best, [rise(way, part) for part in best])
        parts[name] = best[0]
        add(held[best[0]], name)
    return parts


def _shuffled(groups: Mapping[str, Sequence[Strata]], seed: str) -> dict[str, Sequence[Strata]]:
    """Large groups go first, so that small ones can even out the rest; the lot stirs them."""
    turns = {name: -sum(ways[0].values()) * (1 + _lot(name, seed)) for name, ways in groups.items()}
    return {name: groups[name] for name in sorted(groups, key=lambda name: (turns[name], name))}


def _count(groups: list[Group], readers: Readers) -> dict[str, tuple[Strata, Strata]]:
    """Count each group's patients by stratum, and by cohort and stratum.

    A patient counts in a stratum of each target, or in two if their slides differ. The strata
    come from these groups alone, so no test patient's value moves the cuts between folds.
    """
    strata = defaultdict(list)
    for target, reader in readers.items():
        ids = [
            s.slide_id for group in groups for s in group.slides if s.slide_id in reader.outcomes
        ]
        found = reader.strata([reader.outcomes[slide_id] for slide_id in ids])
        for slide_id, stratum in zip(ids, found, strict=True):
            strata[slide_id].append((target, stratum))

    def tally(members: set[tuple[Any, str]]) -> Strata:
        counts: dict[Any, int] = {}
        for stratum, _ in sorted(members):
            counts[stratum] = counts.get(stratum, 0) + 1
        return counts

    counted = {}
    for group in groups:
        members = [(s, stratum) for s in group.slides for stratum in strata[s.slide_id]]
        if len(readers) > 1 or not members:
            members += [(slide, _ANY_PATIENT) for slide in group.slides]
        counted[group.name] = (
            tally({(stratum, s.patient_id) for s, stratum in members}),
            tally({((s.cohort, stratum), s.patient_id) for s, stratum in members}),
        )
    return counted


def draw_test(
    groups: list[Group], readers: Readers, fraction: float, kept: Mapping[str, int], seed: str
) -> dict[str, int]:
    """Return 1 for each test group and 0 for each other one, by its name."""
    if all(group.name in kept for group in groups):
        return {group.name: kept[group.name] for group in groups}
    strata = {name: ways[1:] for name, ways in _count(groups, readers).items()}
    return assign_parts(_shuffled(strata, seed), [1 - fraction, fraction], kept)


def draw_folds(
    groups: list[Group], readers: Readers, n_folds: int, kept: Mapping[str, int], seed: int
) -> dict[str, int]:
    """Return the fold of each group, by its name."""
    if all(group.name in kept for group in groups):
        return {group.name: kept[group.name] for group in groups}
    strata = {
        name: (*ways, {None: sum(ways[0].values())})
        for name, ways in _count(groups, readers).items()
    }
    return assign_parts(_shuffled(strata, f"folds/{seed}"), [1.0] * n_folds, kept, fill_first=True)


def folds_serve(groups: list[Group], readers: Readers, folds: Mapping[str, int], n: int) -> bool:
    """Whether each of `n` folds has what every target needs, such as every class."""
    for reader in readers.values():
        held: list[set[Any]] = [set() for _ in range(n)]
        for group in groups:
            held[folds[group.name]].update(reader.outcomes.get(s.slide_id) for s in group.slides)
        if any(reader.lacking(outcomes - {None}) for outcomes in held):
            return False
    return True
