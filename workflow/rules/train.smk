rule train_fold:
    """Train one aggregator on one fold."""
    input:
        needs("train_fold"),
    output:
        receipt=receipt("train_fold"),
    log:
        log_file("train_fold"),
    conda:
        "../../envs/hemil.yaml"
    threads: threads_here(PLAN.config.evaluation.folds, on_cluster=2)
    resources:
        mem_mb=memory("train_fold"),
        runtime=minutes("train_fold"),
        gpu=gpu_count(),
    params:
        gpu_use=gpu_use(),
        results=PLAN.results,
        slides=slides("train_fold"),
    message:
        "train_fold {wildcards.name}: {params.slides}"
    script:
        "../scripts/train_fold.py"


rule save_model:
    """Join the folds, calibration and encoder into a model folder."""
    input:
        needs("save_model"),
    output:
        receipt=receipt("save_model"),
    log:
        log_file("save_model"),
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=memory("save_model"),
        runtime=minutes("save_model"),
    params:
        results=PLAN.results,
    message:
        "save_model {wildcards.name}"
    script:
        "../scripts/save_model.py"


rule predict_slides:
    """Score each test or unlabelled slide, and its tiles."""
    input:
        needs("predict_slides"),
    output:
        receipt=receipt("predict_slides"),
    log:
        log_file("predict_slides"),
    conda:
        "../../envs/hemil.yaml"
    threads: threads_here(PLAN.config.evaluation.folds, on_cluster=2)
    resources:
        mem_mb=memory("predict_slides"),
        runtime=minutes("predict_slides"),
        gpu=gpu_count(),
    params:
        gpu_use=gpu_use(),
        results=PLAN.results,
        slides=slides("predict_slides"),
    message:
        "predict_slides {wildcards.name}: {params.slides}"
    script:
        "../scripts/predict_slides.py"
