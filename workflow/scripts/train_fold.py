from hemil.jobs.models import train_fold
from hemil.jobs.runner import run_job

run_job(snakemake, train_fold)
