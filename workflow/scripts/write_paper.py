from hemil.jobs.failures import as_finished
from hemil.jobs.runner import run_summary
from hemil.report.paper import write_paper

run_summary(snakemake, lambda plan: write_paper(*as_finished(plan), plan.results))
