from hemil.engine.runner import run_job
from hemil.stages.bags import embed_slides

run_job(snakemake, embed_slides)
