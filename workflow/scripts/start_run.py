from pathlib import Path

from hemil.jobs.gpus import check_gpus
from hemil.jobs.runner import log_to
from hemil.jobs.start import start_run

with log_to(snakemake.log[0]):
    check_gpus(snakemake.params.gpus)
    start_run(snakemake.params.plan, Path(snakemake.log[0]).parent)
