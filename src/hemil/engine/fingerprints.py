"""Fingerprints of input files' content, so that moving or touching them redoes nothing.

Planning must not read a cohort's terabytes, so a large file is named by a sample of its blocks. The
first job to use it hashes it whole, and that content keeps the name. Other content with the same
sample gets a longer name: it is found by reading a file whole again once it has been written to.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hemil.errors import HemilError
from hemil.progress import Progress
from hemil.store import read_json, write_json, write_text
from hemil.store.ledger import TIMESTAMP, hash_content

WHOLE_FILE_BYTES = 32 << 20
N_BLOCKS, BLOCK_BYTES = 64, 32 << 10
N_READERS = 8  # They wait on the disk, not on the CPU.


def digest(*parts: object) -> str:
    """Hash plain values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def _sample(path: Path) -> str:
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
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if file.is_file() and file.name != TIMESTAMP)


class Status(NamedTuple):
    """What changes when a file is written to. `cp -p` keeps the first two, but never the third."""

    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, file: Path) -> "Status":
        found = file.stat()
        return cls(found.st_size, found.st_mtime_ns, found.st_ctime_ns)


class _Seen(NamedTuple):
    status: Status
    inode: int
    name: str

    @property
    def sample(self) -> str:
        return self.name.partition("-")[0]

    @property
    def body(self) -> tuple[object, ...]:
        """What a file keeps when it is renamed."""
        return self.inode, self.status.size, self.status.modified_ns, self.sample


class Fingerprints:
    """Fingerprints files and folders, reading only those touched since `cache`.

    `companions` gives all the files of an input that one file names, that one included.
    """

    def __init__(self, cache: Path, companions: Callable[[Path], list[Path]]) -> None:
        self._cache, self._companions = cache, companions
        self._seen: dict[str, _Seen] = {}
        self._is_saved = True
        with suppress(FileNotFoundError, HemilError, TypeError, ValueError):
            self._seen = {
                path: _Seen(Status(*status), inode, name)
                for path, (status, inode, name) in read_json(cache).items()
            }

    def parts(self, path: Path) -> list[Path]:
        return files_under(path) if path.is_dir() else self._companions(path)

    def statuses(self, path: Path) -> dict[Path, Status]:
        return {file: Status.of(file) for file in self.parts(path)}

    def of(self, paths: Iterable[Path], *, sampled: Collection[Path] = ()) -> dict[Path, str]:
        """Those of `paths` that are also in `sampled` may wait for a job to read them whole."""
        parts = {path: self.statuses(path) for path in paths}
        files = {file: status for part in parts.values() for file, status in part.items()}
        thorough = {file for path, part in parts.items() if path not in sampled for file in part}
        with ThreadPoolExecutor(N_READERS) as readers:
            found = {file: self._seen.get(str(file)) for file in files}
            touched = [f for f, seen in found.items() if not seen or seen.status != files[f]]
            now = {file: seen for file, seen in found.items() if seen}
            for file, sample in zip(touched, readers.map(_sample, touched), strict=True):
                now[file] = _Seen(files[file], file.stat().st_ino, sample)
            unread = self._unread(now, set(touched), thorough)
            progress = Progress("Reading new or touched files", len(unread), "files")
            for file, content in zip(unread, readers.map(hash_content, unread), strict=True):
                if Status.of(file) != files[file]:
                    raise changed(file)
                now[file] = now[file]._replace(name=self._name(now[file].sample, content))
                progress.advance()
        self._seen.update({str(file): seen for file, seen in now.items()})
        self._is_saved &= not (touched or unread)
        return {path: digest(sorted(now[file].name for file in parts[path])) for path in parts}

    def whole(self, path: Path) -> str:
        """Fingerprint every byte, so that the result means the same in any study."""
        self.of([path])
        contents = []
        for file in self.parts(path):
            seen = self._seen[str(file)]
            if seen.status.size <= WHOLE_FILE_BYTES or "-" in seen.name:
                contents.append(seen.name)
            else:
                record = self._record(seen.sample)
                content = record.read_text() if record.exists() else hash_content(file)
                contents.append(f"{seen.sample}-{content}")
        return digest(sorted(contents))

    def differing(self, expected: Mapping[Path, str]) -> set[Path]:
        """Return the paths that have changed. Those whose samples still fit are not read whole."""

        def name(file: Path) -> str:
            seen = self._seen.get(str(file))
            return seen.name if seen and seen.status == Status.of(file) else _sample(file)

        doubts = [p for p in expected if digest(sorted(map(name, self.parts(p)))) != expected[p]]
        return {path for path, found in self.of(doubts).items() if found != expected[path]}

    def _unread(
        self, now: dict[Path, _Seen], touched: set[Path], thorough: set[Path]
    ) -> list[Path]:
        """Return the files that a sample does not name; name those that have only been renamed."""
        large = {file: seen for file, seen in now.items() if seen.status.size > WHOLE_FILE_BYTES}
        shared = Counter(seen.sample for seen in large.values())
        moved = {}
        if touched:
            here = set(map(str, now))
            moved = {seen.body: seen.name for path, seen in self._seen.items() if path not in here}
        unread = []
        for file, seen in sorted(large.items()):
            if str(file) not in self._seen and seen.body in moved:
                now[file] = seen._replace(name=moved[seen.body])
                touched.remove(file)
                self._is_saved = False
            is_needed = file in thorough or shared[seen.sample] > 1
            if is_needed or file in touched:
                is_recorded = self._record(seen.sample).exists()
                if file in touched if is_recorded else is_needed:
                    unread.append(file)
        return unread

    def _record(self, sample: str) -> Path:
        return self._cache.parent / "contents" / sample

    def _name(self, sample: str, content: str) -> str:
        record = self._record(sample)
        if record.exists():
            return sample if record.read_text() == content else f"{sample}-{content}"
        with suppress(PermissionError):
            write_text(record, content)
        return sample

    def save(self) -> None:
        if not self._is_saved:
            with suppress(OSError):  # A dry run of someone else's study needs no cache.
                write_json(self._cache, self._seen)


def changed(path: Path) -> HemilError:
    return HemilError(
        f"{path} changed during this run, so no result was kept for it. If it is being copied, "
        "wait until that is done. Then run again."
    )


def fingerprint(
    paths: Iterable[Path], cache: Path, *, sampled: Collection[Path] = ()
) -> dict[Path, str]:
    """Fingerprint files and folders, and remember them in `cache`."""
    prints = Fingerprints(cache, files_under)
    found = prints.of(paths, sampled=sampled)
    prints.save()
    return found
