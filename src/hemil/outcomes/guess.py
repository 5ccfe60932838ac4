"""Which kind of target a column is, where the config names none."""

from collections.abc import Collection

from hemil.outcomes.numbers import is_number
from hemil.outcomes.survival.events import ENDPOINTS, follow_up_column, holds_events, name_words
from hemil.outcomes.survival.settings import CENSORSHIP

MAX_NUMBERS = 10
MAX_CODES = 20


def looks_measured(values: Collection[str]) -> bool:
    """Whether these distinct values are too many numbers to be the codes of classes."""
    numbers = set(filter(is_number, values))
    is_codes = numbers <= set(map(str, range(min(len(numbers), MAX_CODES) + 1)))
    return len(numbers) > max(MAX_NUMBERS, len(values) / 2) and not is_codes


def survival_entry(time: str, event: str) -> dict[str, str]:
    name = min(name_words(event) & ENDPOINTS, default="survival")
    key = "censored" if CENSORSHIP.search(event) else "event"
    return {"name": name, "kind": "survival", "time": time, key: event}


def other_kind(column: str, values: Collection[str], header: list[str]) -> dict[str, str] | None:
    """Return the entry of `targets` for a column that holds no classes, by its distinct values."""
    if looks_measured(values):
        events = [other for other in header if follow_up_column(other, header) == column]
        if len(events) == 1:
            return survival_entry(column, events[0])
        return {"name": column, "kind": "regression"}
    if holds_events(values) and (time := follow_up_column(column, header)):
        return survival_entry(time, column)
    return None
