"""Cheap fingerprints of input files' content, so that moving or copying them redoes nothing."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hemil.errors import HemilError
from hemil.slide import slide_files
from hemil.store import read_json, write_json

WHOLE_FILE_BYTES = 32 << 20
N_BLOCKS, BLOCK_BYTES = 64, 32 << 10
N_READERS = 8  # They wait on the disk, not on the CPU.


def digest(*parts: object) -> str:
    """Hash plain values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def _hash_file(path: Path) -> str:
    """Hash a small file whole; of a large one, its size and blocks from first byte to last."""
    size = path.stat().st_size
    content = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        if size <= WHOLE_FILE_BYTES:
            content.update(file.read())
        else:
            for block in range(N_BLOCKS):
                file.seek((size - BLOCK_BYTES) * block // (N_BLOCKS - 1))
                content.update(file.read(BLOCK_BYTES))
    return content.hexdigest()[:24]


def files_under(path: Path) -> list[Path]:
    """Return a file itself, or all the files in a folder."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def _status(path: Path) -> str:
    # `cp -p` keeps the size and mtime, but no copy keeps the ctime.
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {path}"


def fingerprint(paths: Iterable[Path], cache: Path) -> dict[Path, str]:
    """Fingerprint slides, other files and folders. Only files touched since `cache` are read."""
    parts = {path: files_under(path) if path.is_dir() else slide_files(path) for path in paths}
    known: dict[str, str] = {}
    with suppress(FileNotFoundError, HemilError):
        known = read_json(cache)
    statuses = {file: _status(file) for files in parts.values() for file in files}
    unknown = [file for file, status in statuses.items() if status not in known]
    if unknown:
        with ThreadPoolExecutor(N_READERS) as readers:
            hashes = readers.map(_hash_file, unknown)
            known.update(zip((statuses[file] for file in unknown), hashes, strict=True))
        with suppress(OSError):  # A dry run of someone else's study needs no cache.
            write_json(cache, {status: known[status] for status in statuses.values()})
    return {
        path: digest(sorted(known[statuses[file]] for file in files))
        for path, files in parts.items()
    }
