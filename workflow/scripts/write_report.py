from pathlib import Path

from hemil.jobs.runner import run_summary
from hemil.jobs.summaries import write_report

run_summary(snakemake, lambda plan: write_report(plan, Path(snakemake.output.figures)))
