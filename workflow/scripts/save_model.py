from hemil.jobs.models import save_model
from hemil.jobs.runner import run_job

run_job(snakemake, save_model)
