from pathlib import Path

from hemil.jobs.runner import log_to
from hemil.jobs.start import start_run

with log_to(snakemake.log[0]):
    start_run(snakemake.params.plan, Path(snakemake.log[0]).parent)
