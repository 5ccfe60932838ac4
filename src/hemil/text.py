"""The text of a file that a person saved."""


def decode(data: bytes) -> tuple[str, bool]:
    """Return the text, and whether it is Unicode and not in a code page such as Windows-1252."""
    from bs4 import UnicodeDammit

    if not data:
        return "", True  # The library logs this as a failure.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    return decoded.unicode_markup or "", str(decoded.original_encoding).startswith("utf")
