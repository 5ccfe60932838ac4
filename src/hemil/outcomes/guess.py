"""Which kind of target a column is, where the config names none."""

from collections.abc import Collection

from hemil.errors import HemilError
from hemil.outcomes.numbers import is_number
from hemil.outcomes.survival.events import (
    ENDPOINTS,
    endpoint,
    follow_up_columns,
    holds_events,
    name_words,
)
from hemil.outcomes.survival.settings import CENSORSHIP
from hemil.wording import quoted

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
        events = [other for other in header if column in follow_up_columns(other, header)]
        events = [other for other in events if endpoint(other) == endpoint(column)] or events
        if not events:
            return {"name": column, "kind": "regression"}
        time, times = column, follow_up_columns(events[0], header)
    elif holds_events(values) and (times := follow_up_columns(column, header)):
        time, events = times[0], [column]
    else:
        return None
    if len(set(events)) > 1 or len(set(map(endpoint, times))) > 1:
        raise HemilError(
            f"Column '{column}' seems to be of survival, but which time ({quoted(times)}) goes "
            f"with which event ({quoted(events)})? One column must hold the times of both the "
            "events and the last follow-ups. Name the pair, as `--survival TIME EVENT` or as a "
            "target's `time` and `event`; or give the column's other kind."
        )
    return survival_entry(time, events[0])
