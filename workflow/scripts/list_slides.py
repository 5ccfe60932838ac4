from hemil.engine.runner import run_job
from hemil.stages.listing import list_slides

run_job(snakemake, list_slides)
