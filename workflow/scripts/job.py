from hemil.stages.job import do_job

do_job(snakemake)
