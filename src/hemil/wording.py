"""Numbers and lists as they stand in a sentence."""

from collections.abc import Iterable

MINUS = "\N{MINUS SIGN}"


def listed(words: Iterable[str], most: int = 8) -> str:
    """Join words as `a, b and c`, counting those past `most`."""
    items = list(words)
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def some(items: Iterable[str], limit: int = 5) -> str:
    """Return the first few items, and how many more there are."""
    names = list(items)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def quoted(items: Iterable[str], limit: int = 5) -> str:
    return some((f"'{item}'" for item in items), limit)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def decimals(value: float) -> str:
    """Write three decimals, never rounding an imperfect score up to 1."""
    return f"{min(value, 0.999) if value < 1 else value:z.3f}".replace("-", MINUS)


def significant(value: float) -> str:
    """Write a value in any unit: to three digits, or whole from 100 on."""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.3g}").replace("-", MINUS)


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def shortened(text: str, most: int = 18) -> str:
    """Fit a user's name into a figure, keeping both ends, where names tend to differ."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
