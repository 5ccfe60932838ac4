from hemil.jobs.runner import run_summary
from hemil.jobs.summaries import collect_predictions

run_summary(snakemake, collect_predictions)
