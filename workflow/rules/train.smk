rule check_bags:
    """Refuse too many exclusions, and features of mixed encoders or scales."""
    input:
        HEMIL.reads(slides="slides.tsv", bags="embeddings/{encoder}/{slide_id}.zarr/"),
    output:
        HEMIL.writes("check_bags"),
    log:
        HEMIL.log,
    localrule: True
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=HEMIL.memory,
        runtime=HEMIL.minutes,
    params:
        results=HEMIL.results,
        products=HEMIL.describe,
    message:
        HEMIL.message
    script:
        "../scripts/job.py"


rule train_fold:
    """Train aggregators on folds, for every target. A job reads each bag once."""
    input:
        HEMIL.reads(bags="embeddings/{encoder}/{slide_id}.zarr/"),
    output:
        HEMIL.writes("train_fold"),
    log:
        HEMIL.log,
    conda:
        "../../envs/hemil.yaml"
    threads: HEMIL.threads(training_threads(HEMIL.cores, HEMIL.config), on_cluster=2)
    resources:
        mem_mb=HEMIL.memory,
        runtime=HEMIL.minutes,
        gpu=HEMIL.gpu_count(),
    params:
        results=HEMIL.results,
        products=HEMIL.describe,
        gpu_use=HEMIL.gpu_use(),
    message:
        HEMIL.message
    script:
        "../scripts/job.py"


rule save_model:
    """Join the folds, their calibration and the encoder into a model folder."""
    input:
        HEMIL.reads(encoder="encoders/{encoder}/"),
    output:
        HEMIL.writes(
            "save_model",
            model="targets/{target}/models/{encoder}/{aggregator}/",
            refit="targets/{target}/models/{encoder}/{aggregator}/refit/",
        ),
    log:
        HEMIL.log,
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=HEMIL.memory,
        runtime=HEMIL.minutes,
    params:
        results=HEMIL.results,
        products=HEMIL.describe,
    message:
        HEMIL.message
    script:
        "../scripts/job.py"


rule fit_screen:
    """Fit the light network of `hemil predict --screen`, and check it on held-out slides."""
    input:
        HEMIL.reads(
            slides="{path}",
            model="targets/{target}/models/{encoder}/{aggregator}/",
            bags="embeddings/{encoder}/{slide_id}.zarr/",
        ),
    output:
        HEMIL.writes("fit_screen", screen="targets/{target}/models/{encoder}/{aggregator}/screen/"),
    log:
        HEMIL.log,
    conda:
        "../../envs/hemil.yaml"
    threads: HEMIL.threads(HEMIL.cores, on_cluster=8)
    resources:
        mem_mb=HEMIL.memory,
        runtime=HEMIL.minutes,
        gpu=HEMIL.gpu_count(),
    params:
        results=HEMIL.results,
        products=HEMIL.describe,
        gpu_use=HEMIL.gpu_use(),
    message:
        HEMIL.message
    script:
        "../scripts/job.py"


rule predict_slides:
    """Score each slide and its tiles."""
    input:
        HEMIL.reads(
            model="targets/{target}/models/{encoder}/{aggregator}/",
            bag="embeddings/{encoder}/{slide_id}.zarr/",
        ),
    output:
        HEMIL.writes(
            "predict_slides",
            scores="targets/{target}/scores/{encoder}/{aggregator}/{slide_id}.npz",
        ),
    log:
        HEMIL.log,
    conda:
        "../../envs/hemil.yaml"
    threads: HEMIL.threads(training_threads(HEMIL.cores, HEMIL.config), on_cluster=2)
    resources:
        mem_mb=HEMIL.memory,
        runtime=HEMIL.minutes,
        gpu=HEMIL.gpu_count(),
    params:
        results=HEMIL.results,
        products=HEMIL.describe,
        gpu_use=HEMIL.gpu_use(),
    message:
        HEMIL.message
    script:
        "../scripts/job.py"
