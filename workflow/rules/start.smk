rule start_run:
    """Try the GPUs, and save the plan that all jobs read, the splits and the provenance."""
    output:
        receipt=PLAN.start,
    log:
        f"logs/{PLAN.run}/start_run.log",
    localrule: True
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=1000,
        runtime=10,
    params:
        plan=PLAN,
        gpus=gpus_in_use,
    message:
        "start_run"
    script:
        "../scripts/start_run.py"
