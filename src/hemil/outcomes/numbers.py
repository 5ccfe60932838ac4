"""A column of numbers, as people in any country type them."""

import math
import re
from collections.abc import Iterable

from hemil.spelling import name_key

_GAP = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))")
# By decimal mark. The other mark may group thousands.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def _readings(text: str) -> dict[str, float]:
    """Return the value under each decimal mark that gives one."""
    text = _GAP.sub("", name_key(text)).replace("\N{MINUS SIGN}", "-")
    values = {
        mark: float(text.replace(other, "").replace(mark, "."))
        for mark, other in (".,", ",.")
        if _NUMBER[mark].fullmatch(text)
    }
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def is_number(text: str) -> bool:
    return bool(_readings(text.removesuffix("%")))


def read_numbers(texts: Iterable[str]) -> dict[str, float | str]:
    """Return the value of each text of one sheet's column, or else what is wrong with it."""
    cells = set(texts)
    unit = "%" if all(text.endswith("%") for text in cells) else ""
    readings = {text: _readings(text.removesuffix(unit)) for text in cells}
    # `1,234` can be read two ways. A cell such as `0,5` settles it for the column.
    marks = {mark for found in readings.values() if len(found) == 1 for mark in found}
    has_hundreds = any(len(text) == 3 and text.isdigit() for text in cells)

    def value(text: str, found: dict[str, float]) -> float | str:
        if not found:
            return "is not a number. Give one, or empty the cell."
        if len(set(found.values())) == 1:
            return next(iter(found.values()))
        if len(marks) == 1:
            return found[next(iter(marks))]
        if "." in text and (marks or not has_hundreds):
            return found["."]
        low, high = sorted(found.values())
        return f"could be {low:g} or {high:g}. Write the column with no thousands separator."

    return {text: value(text, found) for text, found in readings.items()}
