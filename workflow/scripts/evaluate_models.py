from hemil.evaluate import evaluate_study
from hemil.jobs.runner import run_summary

run_summary(snakemake, lambda plan: evaluate_study(plan.study, plan.config, plan.results))
