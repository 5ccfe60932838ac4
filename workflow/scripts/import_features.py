from hemil.engine.runner import run_job
from hemil.stages.bags import import_features

run_job(snakemake, import_features)
