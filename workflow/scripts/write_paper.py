from hemil.jobs.runner import run_summary
from hemil.report.paper import write_paper

run_summary(snakemake, lambda plan: write_paper(plan.study, plan.config, plan.results))
