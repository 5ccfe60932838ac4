from hemil.jobs.bags import embed_slides
from hemil.jobs.runner import run_job

run_job(snakemake, embed_slides)
