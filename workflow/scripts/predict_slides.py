from hemil.engine.runner import run_job
from hemil.stages.models import predict_slides

run_job(snakemake, predict_slides)
