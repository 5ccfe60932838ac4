"""The entries of `targets` for the columns that `hemil init` is told to predict."""

from collections.abc import Sequence

from hemil.cohort.intake.roles import Source
from hemil.config.targets import kinds
from hemil.errors import HemilError
from hemil.outcomes.guess import other_kind, survival_entry
from hemil.spelling import looks_missing

Entry = dict[str, str]


def _find(sources: list[Source], name: str) -> tuple[str, set[str]]:
    """Return a column's name as the sheet will have it, and its distinct values."""
    found = [(s, index) for s in sources if (index := s.table.find(name)) is not None]
    if not found:
        columns = "".join(source.describe() for source in sources)
        raise HemilError(f"No table has a column '{name}'. The columns are:{columns}")
    values = {text for source, index in found for text in source.table.values(index)}
    source, index = found[0]
    return source.names[index], {text for text in values if not looks_missing(text)}


def choose_targets(
    sources: list[Source], asked: Sequence[str], survival: Sequence[Sequence[str]]
) -> list[Entry]:
    """Each of `asked` is `COLUMN` or `COLUMN:KIND`. A label that holds no classes is a target."""
    header = [name for source in sources for name in source.names]
    labels = {s.table.columns[s.roles["label"]] for s in sources if "label" in s.roles}
    entries = []
    for text in asked or labels:
        name, _, kind = text.rpartition(":")
        column, values = _find(sources, name if kind in kinds() and name else text)
        given = {"name": column, "kind": kind} if kind in kinds() and name else None
        entries.append(given or other_kind(column, values, header) or {"name": column})
    if not asked and all("kind" not in entry for entry in entries):
        entries = []
    entries += [survival_entry(*(_find(sources, name)[0] for name in pair)) for pair in survival]
    distinct = [entry for index, entry in enumerate(entries) if entry not in entries[:index]]
    names = [entry["name"] for entry in distinct]
    return [
        entry | {"name": entry["time"]} if "time" in entry and names.count(name) > 1 else entry
        for entry, name in zip(distinct, names, strict=True)
    ]
