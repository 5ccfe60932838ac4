"""A run's progress over all of its jobs, wherever they run.

Each job adds a byte to a file of its own for every product, and Snakemake's process adds them up.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from urllib.parse import quote

from hemil.engine.plan import Job, Plan
from hemil.progress import describe_progress

POLL_S = 2
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 10, 300


def counter_for(plan: Plan, job: Job) -> Callable[[], None]:
    """Return what a job calls after each product."""
    path = plan.folder / "progress" / job.rule / quote(job.name, safe="")
    path.parent.mkdir(parents=True, exist_ok=True)

    def advance() -> None:
        with path.open("a") as file:
            file.write(".")

    return advance


class Monitor:
    """Says how far each rule is, less often as it goes on. `units` names what each rule counts."""

    def __init__(self, plan: Plan, units: Mapping[str, str]) -> None:
        self._plan, self._units = plan, units
        self._started: dict[str, float] = {}
        self._shown: dict[str, tuple[float, int]] = {}

    def lines(self, now: float) -> Iterator[str]:
        totals = Counter[str]()
        for job in list(self._plan.jobs.values()):
            totals[job.rule] += len(job.products)
        for rule, total in totals.items():
            folder = self._plan.folder / "progress" / rule
            if total < 2 or not self._units.get(rule) or not folder.exists():
                continue
            started = self._started.setdefault(rule, now - POLL_S / 2)
            shown_at, n_shown = self._shown.get(rule, (started, 0))
            pause_s = min(max(SHORTEST_PAUSE_S, (now - started) / 20), LONGEST_PAUSE_S)
            if n_shown == total:
                continue
            done = min(total, sum(path.stat().st_size for path in folder.iterdir()))
            if done == total and now - started < SHORTEST_PAUSE_S / 2:
                self._shown[rule] = now, done  # Too quick to time.
            elif done == total or (done > n_shown and now - shown_at >= pause_s):
                self._shown[rule] = now, done
                yield describe_progress(
                    rule, done, total, self._units[rule], done / (now - started)
                )

    @contextmanager
    def showing(self, show: Callable[[str], None]) -> Iterator[None]:
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(POLL_S):
                with suppress(OSError):  # A shared disk may be away for a moment.
                    for line in self.lines(time.monotonic()):
                        show(line)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
