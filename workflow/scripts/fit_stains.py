from hemil.jobs.runner import run_job
from hemil.jobs.slides import fit_stains

run_job(snakemake, fit_stains)
