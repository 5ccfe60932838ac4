"""Progress of long steps, as log lines that read well in a file and on a shared console."""

import logging
import time
from datetime import timedelta

logger = logging.getLogger(__name__)
INTERVAL_S = 30


class Progress:
    """Logs the work done and the time left, at most every `INTERVAL_S`."""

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
        pace_s = (now - self._started) / (self.done - self._done_at_start)
        left = timedelta(seconds=round(pace_s * (self.total - self.done)))
        logger.info(
            f"{self.task}: {self.done}/{self.total} {self.unit}, {left} left {note}".strip()
        )
