from hemil.jobs.encoders import fetch_encoder
from hemil.jobs.runner import run_job

run_job(snakemake, fetch_encoder)
