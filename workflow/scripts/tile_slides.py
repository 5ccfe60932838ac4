from hemil.engine.runner import run_job
from hemil.stages.slides import tile_slides

run_job(snakemake, tile_slides)
