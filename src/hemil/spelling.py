"""Which spellings of a name, a class or an empty cell are the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]00?")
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


@lru_cache(2**17)
def value_key(text: str) -> str:
    """Like `name_key`; `1.0` is `1`, since pandas writes a column with gaps as floats."""
    whole = _WHOLE_NUMBER.fullmatch(key := name_key(text))
    return whole[1] if whole else key.removesuffix(".")


def label_key(text: str) -> str:
    """Like `value_key`, so that `non-tumour` and `non_tumor` are one class."""
    key = value_key(text).replace("_", " ").replace("tumour", "tumor")
    # Beside a short word, a hyphen may be a sign or a range: `ER-PR+`, `I-II`.
    return re.sub(r"(?<=[a-z]{3})[ -](?=[a-z]{3})", "", key)


def looks_missing(text: str) -> bool:
    """Whether some program or person writes this for "no value"."""
    return _MISSING.fullmatch(text) is not None


def is_empty(text: str) -> bool:
    """For columns of files, numbers and splits, where `NA` cannot be anything but empty."""
    return not text or text.lower() in ("-", "none") or looks_missing(text)


def spell_alike(texts: Iterable[tuple[Any, str]], key: Callable[[str], str]) -> dict[str, str]:
    """Give texts with one key one spelling: the commonest among those of the lowest rank."""
    counts = Counter(texts)
    chosen: dict[str, str] = {}
    return {
        text: chosen.setdefault(key(text), " ".join(text.split()))
        for _, text in sorted(counts, key=lambda k: (k[0], -counts[k], k[1].swapcase()))
    }
