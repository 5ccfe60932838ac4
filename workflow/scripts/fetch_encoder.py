from hemil.engine.runner import run_job
from hemil.stages.encoders import fetch_encoder

run_job(snakemake, fetch_encoder)
