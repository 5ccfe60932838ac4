"""What every job does around its work: logging, claiming GPUs, reporting a failure."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hemil.engine.gpus import Claim, on_own_gpus
from hemil.engine.monitor import counter_for
from hemil.engine.plan import Plan
from hemil.engine.stage import Stage
from hemil.errors import HemilError
from hemil.store import write_text

logger = logging.getLogger(__name__)
TAKEN_OVER = "A later run has taken over this study; it will do this job."
WATCH_S = 0.5


@contextmanager
def log_to(path: str) -> Iterator[None]:
    """Send messages to a log. Progress, warnings and a failure's cause also reach the console."""
    file = logging.FileHandler(path, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    console = logging.StreamHandler()
    console.addFilter(
        lambda record: (
            record.name == "hemil.progress"
            or (record.name.startswith("hemil") and record.levelno == logging.WARNING)
        )
    )
    logging.basicConfig(handlers=[file, console], format="%(message)s", force=True)
    logging.getLogger("hemil").setLevel(logging.INFO)
    logging.captureWarnings(True)
    try:
        yield
    except Exception as error:
        logger.exception("The job failed.")
        cause = error if isinstance(error, HemilError) else f"{type(error).__name__}: {error}"
        sys.exit(f"\nhemil: {cause}\nThe log is {Path(path).absolute()}\n")


def _stop_when_taken_over(plan: Plan) -> None:
    """End this job once a later run starts: it outlived its Snakemake, and must write no more."""

    def watch() -> None:
        while Path(plan.start).exists():
            time.sleep(WATCH_S)
        logger.warning(TAKEN_OVER)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def run_job(kind: type[Stage[Any]], plan: Plan, receipt: str, threads: int, claim: Claim) -> None:
    """Do a planned job, and write its receipt."""
    if receipt not in plan.jobs:
        raise HemilError(TAKEN_OVER)
    _stop_when_taken_over(plan)
    logger.info(f"On {socket.gethostname()}, {threads} threads.")
    job = plan.jobs[receipt]
    stage, is_whole = kind(plan, threads, counter_for(plan, job)), False
    if job.products:
        with plan.attempt(f"{job.rule} {job.name}", [*map(stage.scope, job.products)]) as is_wanted:
            if is_wanted:
                on_own_gpus(claim, plan.results.state / "gpus", partial(stage.run, job.products))
                is_whole = not plan.has_failures()
    if not is_whole:
        # No rule that follows may take what an earlier run left for this run's result.
        for name in job.products:
            if not plan.made(name):
                stage.discard(name)
    write_text(Path(receipt), "")
    logger.info(f"Done, in {time.process_time():.1f} CPU seconds.")
