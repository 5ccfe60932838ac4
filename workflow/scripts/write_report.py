from pathlib import Path

from hemil.engine.runner import run_summary
from hemil.stages.summaries import write_report

run_summary(snakemake, lambda plan: write_report(plan, Path(snakemake.output.figures)))
