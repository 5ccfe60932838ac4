"""Reading the study again whenever it changes on disk."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from threading import Lock

from hemil.errors import HemilError
from hemil.report.viewer.snapshot import Snapshot
from hemil.report.viewer.source import Source

Statuses = dict[Path, tuple[int, ...] | None]


def _statuses(paths: Iterable[Path]) -> Statuses:
    found: Statuses = dict.fromkeys(paths)
    for path in found:
        with suppress(OSError):
            status = path.stat()
            found[path] = status.st_ino, status.st_size, status.st_mtime_ns
    return found


class Watch:
    """Numbers the states of a study, so that a page never mixes two of them."""

    def __init__(self, read: Callable[[], Source]) -> None:
        self._read, self._lock, self._version = read, Lock(), 0
        self._statuses: Statuses = {}
        self._snapshot: Snapshot | HemilError = self._take()

    def _take(self) -> Snapshot:
        source = self._read()
        # What was noted before reading stands, or a change made meanwhile would be missed.
        self._statuses = _statuses(source.watched) | self._statuses
        return Snapshot(source)

    def current(self) -> tuple[int, Snapshot | HemilError]:
        """Return the version, and the study or else why it cannot be read now."""
        with self._lock:
            if (now := _statuses(self._statuses)) != self._statuses:
                self._statuses, self._version = now, self._version + 1
                try:
                    self._snapshot = self._take()
                except (HemilError, OSError) as error:
                    self._snapshot = HemilError(f"The study has changed on disk. {error}")
            return self._version, self._snapshot
