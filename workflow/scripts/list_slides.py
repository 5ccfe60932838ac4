from hemil.jobs.listing import list_slides
from hemil.jobs.runner import run_job

run_job(snakemake, list_slides)
