from hemil.jobs.runner import run_summary
from hemil.report import write_report

run_summary(snakemake, lambda plan: write_report(plan.study, plan.config, plan.results))
