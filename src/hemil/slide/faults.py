"""Telling a damaged slide, which is excluded, from a failing machine, which fails the job."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hemil.errors import HemilError, UnusableSlide
from hemil.slide.discovery import slide_files

CONVERT = (
    "Export the scan from the scanner's software as a tiled RGB TIFF or OME-TIFF, or convert it "
    "with QuPath or Bio-Formats."
)
_MACHINE_ERRNOS = (
    *(errno.EIO, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EACCES),
    *(errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT),
)
# Libraries in C pass on only the text of what went wrong.
_MACHINE_MESSAGES = (
    *(os.strerror(code).lower() for code in _MACHINE_ERRNOS),
    *("insufficient memory", "out of memory", "not enough memory", "allocate", "mem_error"),
)


def unsupported(what: str) -> UnusableSlide:
    """The error for a file that may be sound, but that we cannot read."""
    return UnusableSlide(f"{what} is unsupported. {CONVERT}")


def not_colour(n_channels: int) -> UnusableSlide:
    return UnusableSlide(
        f"The image is not RGB: it has {n_channels} channel(s), and greyscale and fluorescence "
        "are unsupported. Remove the row, or give the H&E scan in colour."
    )


def check_length(n_bytes: int, needed: int, name: str = "The file") -> None:
    if needed > n_bytes:
        raise UnusableSlide(
            f"{name} is cut short: it has {n_bytes:,} bytes of at least {needed:,}. "
            "Copy it again from its source."
        )


def check_readable(path: Path, n_bytes: int | None = None) -> None:
    """Raise the system's own error unless the slide's files, or their first bytes, can be read."""
    for name in slide_files(path):
        with name.open("rb") as file:
            while file.read(n_bytes or 1 << 22) and not n_bytes:
                pass


@contextmanager
def blame_slide(path: Path, doing: str) -> Iterator[None]:
    """Turn a decoder's error into `UnusableSlide`, unless the machine is at fault."""
    try:
        yield
    except (HemilError, MemoryError, ImportError):
        raise
    except Exception as error:  # Parsers of damaged files raise errors of every type.
        # Only a seek to a nonsensical offset makes the system itself complain about content.
        # Pillow and pydicom do so with no error number.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = str(error).replace(str(path), path.name) or type(error).__name__
        if any(text in cause.replace(path.name, "").lower() for text in _MACHINE_MESSAGES):
            raise OSError(f"The machine failed to read {path}: {cause}") from error
        if isinstance(error, NotImplementedError):
            raise unsupported(f"The file's encoding ({cause})") from error
        raise UnusableSlide(
            f"Cannot {doing} ({cause}). The file is damaged or incomplete: "
            "copy it again from its source, or scan the slide again."
        ) from error
