from hemil.engine.runner import run_job
from hemil.stages.models import save_model

run_job(snakemake, save_model)
