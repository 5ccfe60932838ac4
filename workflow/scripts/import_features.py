from hemil.jobs.bags import import_features
from hemil.jobs.runner import run_job

run_job(snakemake, import_features)
