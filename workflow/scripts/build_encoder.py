from hemil.engine.runner import run_job
from hemil.stages.encoders import build_encoder

run_job(snakemake, build_encoder)
