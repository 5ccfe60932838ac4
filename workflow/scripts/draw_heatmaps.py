from hemil.jobs.heatmaps import draw_heatmaps
from hemil.jobs.runner import run_job

run_job(snakemake, draw_heatmaps)
