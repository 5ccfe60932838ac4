from hemil.jobs.runner import run_job
from hemil.jobs.summaries import gather_results

run_job(snakemake, gather_results)
