from hemil.engine.runner import run_summary
from hemil.stages.summaries import collect_predictions

run_summary(snakemake, collect_predictions)
