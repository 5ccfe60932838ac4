"""Progress of long steps, as log lines that read well in a file and on a shared console."""

import logging
import time
from datetime import timedelta

logger = logging.getLogger(__name__)
INTERVAL_S = 30


def describe_progress(task: str, done: int, total: int, unit: str, per_second: float) -> str:
    period, seconds = next(
        (period, seconds)
        for period, seconds in (("a second", 1), ("a minute", 60), ("an hour", 3600))
        if per_second * seconds >= 1 or seconds == 3600
    )
    left = timedelta(seconds=round((total - done) / per_second))
    return f"{task}: {done}/{total} {unit}, {per_second * seconds:.1f} {period}, {left} left"


class Progress:
    """Logs the work done, the rate and the time left, at most every `INTERVAL_S`."""

    def __init__(self, task: str, total: int, unit: str, done: int = 0) -> None:
        self.task, self.total, self.unit = task, total, unit
        self.done = self._done_at_start = done
        self._started = self._logged = time.monotonic()

    def advance(self, count: int = 1, note: str = "") -> None:
        self.done += count
        now = time.monotonic()
        if now - self._logged < INTERVAL_S or self.done == self._done_at_start:
            return
        self._logged = now
        rate = (self.done - self._done_at_start) / (now - self._started)
        line = describe_progress(self.task, self.done, self.total, self.unit, rate)
        logger.info(f"{line} {note}".strip())
