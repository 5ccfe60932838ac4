from hemil.engine.runner import run_summary
from hemil.report.paper import write_paper
from hemil.stages.common.failures import as_finished

run_summary(snakemake, lambda plan: write_paper(*as_finished(plan), plan.results))
