"""The columns of covariates and subgroups: each is all numbers or all text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from hemil.cohort.study import SlideRow
from hemil.outcomes.guess import looks_measured
from hemil.outcomes.numbers import is_number
from hemil.outcomes.reading import Entry, numbers_in
from hemil.spelling import column_key, is_empty, label_key, looks_missing, spell_alike
from hemil.wording import quoted

# These are names even where they are digits, and have a value even where the sheet has no column.
OWN_COLUMNS = ("site", "cohort")
MAX_CATEGORIES = 20


def add_covariates(
    rows: list[SlideRow],
    entries: list[Entry],
    covariates: Sequence[str],
    subgroups: Sequence[str],
    problems: list[str],
) -> list[SlideRow]:
    columns = {
        column: _of_patients(_read(rows, entries, column, problems), rows)
        for column in dict.fromkeys([*covariates, *subgroups])
    }
    if not columns:
        return rows
    return [
        row.but(covariates={c: v[row.slide_id] for c, v in columns.items() if row.slide_id in v})
        for row in rows
    ]


def _of_patients(values: Mapping[str, str | float], rows: list[SlideRow]) -> dict[str, str | float]:
    """Fill each empty cell whose patient has one value in their other rows."""
    given = defaultdict(set)
    for row in rows:
        if row.slide_id in values:
            given[row.patient_id].add(values[row.slide_id])
    shared = {r.slide_id: min(own) for r in rows if len(own := given[r.patient_id]) == 1}
    return {**shared, **values}


def _read(
    rows: list[SlideRow], entries: list[Entry], column: str, problems: list[str]
) -> Mapping[str, str | float]:
    if (own := column_key(column)) in OWN_COLUMNS:
        return {row.slide_id: name for row in rows if (name := getattr(row, own))}
    filled = [(e, text) for e in entries if (text := e.cells[column]) and not looks_missing(text)]
    values = {text for _, text in filled if not is_empty(text)}
    if all(map(is_number, values)) or looks_measured(values):
        return numbers_in(entries, column, problems)
    spelling = spell_alike(((entry.rank, text) for entry, text in filled), label_key)
    categories = sorted(set(spelling.values()))
    if len(categories) > max(MAX_CATEGORIES, len({entry.patient_id for entry, _ in filled}) / 2):
        problems.append(
            f"Column '{column}' has another text for most patients ({quoted(categories, 3)}), so "
            "it is no covariate and no subgroup. Give a column of numbers, or of a few categories."
        )
    return {entry.slide_id: spelling[text] for entry, text in filled}
