from hemil.jobs.encoders import build_encoder
from hemil.jobs.runner import run_job

run_job(snakemake, build_encoder)
