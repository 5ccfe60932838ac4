"""What every job does around its work: logging, claiming GPUs, reporting a failure."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hemil.encode.consent import allow_code
from hemil.engine.gpus import claim_for, on_own_gpus
from hemil.engine.plan import Job, Plan, load_plan
from hemil.errors import HemilError
from hemil.hardware import showing_only
from hemil.stages.common.failures import attempt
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


def run_job(snakemake: Any, work: Callable[[Plan, Job, int], None]) -> None:
    """Do the planned job that a script's `snakemake` object stands for, and write its receipt."""
    with log_to(snakemake.log[0]):
        plan, receipt = load_plan(snakemake.params.results), snakemake.output.receipt
        if receipt not in plan.jobs:
            raise HemilError(TAKEN_OVER)
        _stop_when_taken_over(plan)
        allow_code(plan.config.encoders)
        logger.info(f"On {socket.gethostname()}, {snakemake.threads} threads.")
        job, locks = plan.jobs[receipt], plan.results.state / "gpus"
        claim = claim_for(snakemake.params.get("gpu_use"), snakemake.resources, plan.gpu_limit)
        do_job = partial(work, plan, job, snakemake.threads)
        attempt(plan, job, partial(on_own_gpus, claim, locks, do_job))
        write_text(Path(receipt), "")
        logger.info("Done.")


def run_summary(snakemake: Any, work: Callable[[Plan], None]) -> None:
    """Write one of the study-wide files."""
    os.environ.update(showing_only([]))  # It has claimed no GPU, and may load an encoder.
    with log_to(snakemake.log[0]):
        work(load_plan(snakemake.params.results))
