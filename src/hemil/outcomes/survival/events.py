"""How sheets spell events, and how they name the columns of events and times."""

import re
from collections.abc import Collection

from hemil.spelling import column_key, value_key

_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), True)
_FLAGS |= dict.fromkeys(("0", "false", "f", "no", "n"), False)
_EVENT = re.compile(
    r"dead|deceased|died|death|event|uncensored|(?:recurred|progressed|relapsed|/)+"
    r"|recurrence|progression|relapse"
)
_NO_EVENT = re.compile(
    r"alive|living|censored|losttofollowup|no(?:event|recurrence|progression|relapse)"
    r"|(?:disease|event|progression|recurrence|relapse)free"
)
ENDPOINTS = {"os", "dss", "dfs", "dfi", "pfs", "pfi", "rfs", "efs"}
_DEATH_WORDS = {"os", "overall", "survival", "surv", "vital", "death", "dead", "deceased", "died"}
_EVENT_WORDS = {"event", "status", "censorship", "censored", "censor", "is"}
_TIME_WORDS = {"time", "days", "weeks", "months", "years", "to", "in"}
_FOLLOW_UP_WORDS = {"follow", "followup", "up", "fu", "last"}


def read_event(text: str, is_censorship: bool = False) -> bool | None:
    """Return whether there was an event; `None` if unreadable. A word means what it says."""
    code, _, word = value_key(text).partition(":")  # cBioPortal writes `1:DECEASED`.
    word = column_key(word or code)
    if _EVENT.fullmatch(word) or _NO_EVENT.fullmatch(word):
        return bool(_EVENT.fullmatch(word))
    flag = _FLAGS.get(code.strip())
    return None if flag is None else flag != is_censorship


def holds_events(values: Collection[str]) -> bool:
    return {read_event(text) for text in values} == {True, False}


def name_words(column: str) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).lower()))


def endpoint(column: str) -> frozenset[str]:
    """Return the words of a name that say what is followed up, such as `os`."""
    return frozenset(name_words(column) - _EVENT_WORDS - _TIME_WORDS)


def follow_up_columns(column: str, header: list[str]) -> list[str]:
    """Return the columns of times that could go with a column named as events."""
    words = name_words(column)
    if words.isdisjoint(_EVENT_WORDS | ENDPOINTS | _DEATH_WORDS):
        return []
    stem = words - _EVENT_WORDS
    times = {
        other: own - _TIME_WORDS
        for other in header
        if (own := name_words(other)) & (_TIME_WORDS | _FOLLOW_UP_WORDS) and own != words
    }
    same = [other for other, own in times.items() if own == stem]
    if same or not stem <= _DEATH_WORDS:
        return same
    return [other for other, own in times.items() if own <= _DEATH_WORDS | _FOLLOW_UP_WORDS]
