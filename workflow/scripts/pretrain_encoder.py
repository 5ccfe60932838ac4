from hemil.engine.runner import run_job
from hemil.stages.encoders import pretrain_encoder

run_job(snakemake, pretrain_encoder)
