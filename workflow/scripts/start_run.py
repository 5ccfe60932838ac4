from pathlib import Path

from hemil.engine.gpus import check_gpus
from hemil.engine.runner import log_to
from hemil.stages.start import start_run

with log_to(snakemake.log[0]):
    check_gpus(snakemake.params.gpus)
    start_run(snakemake.params.plan, Path(snakemake.log[0]).parent)
