from hemil.engine.runner import run_summary
from hemil.evaluate import evaluate_study

run_summary(snakemake, lambda plan: evaluate_study(plan.study, plan.config, plan.results))
