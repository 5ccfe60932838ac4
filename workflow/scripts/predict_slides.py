from hemil.jobs.models import predict_slides
from hemil.jobs.runner import run_job

run_job(snakemake, predict_slides)
