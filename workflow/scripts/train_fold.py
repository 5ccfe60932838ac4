from hemil.engine.runner import run_job
from hemil.stages.models import train_fold

run_job(snakemake, train_fold)
