from hemil.engine.runner import run_job
from hemil.stages.summaries import gather_results

run_job(snakemake, gather_results)
