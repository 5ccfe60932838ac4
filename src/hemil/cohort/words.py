"""How names are compared, and how lists of them are put into messages."""

import re
import unicodedata
from collections.abc import Iterable

from hemil.errors import HemilError

_MISSING = re.compile(
    r"#?n[./]?a\.?|nan|<na>|null|\\n|missing|unknown|'?-{2,3}|[.?\u2013\u2014]"
    r"|\[?not (?:available|applicable|evaluated|reported)\]?|\[(?:unknown|discrepancy)\]",
    re.IGNORECASE,
)


def name_key(text: str) -> str:
    """Return what is left of a name when its case and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def column_key(text: str) -> str:
    """Like `name_key`, so that `Patient ID`, `PatientID` and `patient_id` are one column."""
    return re.sub(r"[\s_.#*:'\"-]", "", name_key(text))


def value_key(text: str) -> str:
    """Like `name_key`; `1.0` is `1`, since pandas writes a column with gaps as floats."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", name_key(text)).removesuffix(".")


def label_key(text: str) -> str:
    """Like `value_key`, so that `non-tumour` and `non_tumor` are one class."""
    key = value_key(text).replace("_", " ").replace("tumour", "tumor")
    # Beside a short word, a hyphen may be a sign or a range: `ER-PR+`, `I-II`.
    return re.sub(r"(?<=[a-z]{3})[ -](?=[a-z]{3})", "", key)


def looks_missing(text: str) -> bool:
    """Whether some program or person writes this for "no value"."""
    return _MISSING.fullmatch(text) is not None


def some(items: Iterable[str], limit: int = 5) -> str:
    """Return the first few items, and how many more there are."""
    names = list(items)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def quoted(items: Iterable[str], limit: int = 5) -> str:
    return some((f"'{item}'" for item in items), limit)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def refuse(problems: list[str], where: str = "the sheets") -> None:
    """Raise one error that lists all the problems, if there are any."""
    if problems:
        title = f"Fix {counted(len(problems), 'problem')} in {where}:"
        raise HemilError("\n  ".join([title, *problems]))
