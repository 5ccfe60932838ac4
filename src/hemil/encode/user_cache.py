"""Files that take seconds to make and are the same in every study, kept in the user's cache."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hemil.store import atomic
from hemil.store.ledger import hash_content


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "hemil"


def _shelf(key: str, name: str) -> Path:
    return user_cache() / "encoders" / hashlib.sha256(f"{key} {name}".encode()).hexdigest()


def kept_files(key: str, names: Sequence[str]) -> dict[str, Path]:
    """Return the copy of each named file, or nothing unless all are whole."""
    found = {
        name: file
        for name in names
        for file in _shelf(key, name).glob("[!.]*")
        if hash_content(file) == file.name
    }
    return found if len(found) == len(names) else {}


def keep_files(key: str, folder: Path, names: Sequence[str]) -> None:
    """A copy is named after its hash, so that a damaged one is passed over."""
    # Compute nodes may have no home to write to.
    with suppress(OSError):
        for name in names:
            with atomic(_shelf(key, name) / hash_content(folder / name)) as partial:
                shutil.copyfile(folder / name, partial)
