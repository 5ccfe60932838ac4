from hemil.engine.runner import run_job
from hemil.stages.slides import fit_stains

run_job(snakemake, fit_stains)
