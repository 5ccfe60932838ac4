from hemil.jobs.runner import run_job
from hemil.jobs.slides import tile_slides

run_job(snakemake, tile_slides)
