"""Small pieces of English."""

from collections.abc import Iterable


def listed(words: Iterable[str], most: int = 8) -> str:
    """Join words as `a, b and c`, counting those past `most`."""
    items = list(words)
    if len(items) > most:
        items[most - 1 :] = [f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
