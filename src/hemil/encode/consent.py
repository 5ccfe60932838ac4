"""Which `module:function` encoders may run. A folder can name any, and may be a stranger's."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from hemil.config.encoders import EncoderSettings
from hemil.encode.user_cache import user_cache
from hemil.errors import HemilError

VARIABLE = "HEMIL_ALLOW_CODE"


def module_file(kind: str) -> Path:
    """Find the file of `module:function` without importing anything, not even its package."""
    name, *inner = kind.partition(":")[0].split(".")
    found = find_spec(name) if name.isidentifier() else None
    for part in inner:
        folders = found and found.submodule_search_locations
        found = PathFinder.find_spec(part, list(folders)) if folders else None
    if not (found and found.origin and found.has_location):
        raise HemilError(
            f"The module of encoder {kind} is not found. Install it, or add its folder to "
            "PYTHONPATH."
        )
    return Path(found.origin).resolve()


def _record(kind: str) -> Path:
    """It holds for one file, so that a stranger's module of the same name gains nothing by it."""
    name = hashlib.sha256(f"{kind} {module_file(kind)}".encode()).hexdigest()
    return user_cache() / "allowed-code" / name


def _allowed() -> list[str]:
    return os.environ.get(VARIABLE, "").replace(",", " ").split()


def allow_code(entries: Iterable[EncoderSettings]) -> None:
    """Let this process run the functions that the user's own entries name."""
    if kinds := {entry.kind for entry in entries if entry.is_own}:
        os.environ[VARIABLE] = ",".join(sorted(kinds.union(_allowed())))


def remember_consent(kind: str) -> None:
    """Let this user's later commands, such as `hemil predict`, run the function too."""
    record = _record(kind)
    with suppress(OSError):  # Compute nodes may have no home to write to.
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()


def require_consent(kind: str) -> None:
    record = _record(kind)
    if kind not in _allowed() and not record.exists():
        raise HemilError(
            f"This encoder is built by the function {kind} in {module_file(kind)}, which no "
            f"config of yours has named. If you trust that code, set {VARIABLE}={kind}."
        )
