from hemil.engine.runner import run_job
from hemil.stages.heatmaps import draw_heatmaps

run_job(snakemake, draw_heatmaps)
