from hemil.jobs.encoders import pretrain_encoder
from hemil.jobs.runner import run_job

run_job(snakemake, pretrain_encoder)
