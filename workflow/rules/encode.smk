rule fetch_encoder:
    """Download an encoder's files, loading no model. No other rule uses the network."""
    input:
        needs("fetch_encoder"),
    output:
        receipt=receipt("fetch_encoder"),
    log:
        log_file("fetch_encoder"),
    localrule: True
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=memory("fetch_encoder"),
        runtime=minutes("fetch_encoder"),
    params:
        results=PLAN.results,
    message:
        "fetch_encoder {wildcards.name}"
    script:
        "../scripts/fetch_encoder.py"


rule build_encoder:
    """Load and check a downloaded, local or user's own model, and write its encoder folder."""
    input:
        needs("build_encoder"),
    output:
        receipt=receipt("build_encoder"),
    log:
        log_file("build_encoder"),
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=memory("build_encoder"),
        runtime=minutes("build_encoder"),
    params:
        results=PLAN.results,
    message:
        "build_encoder {wildcards.name}"
    script:
        "../scripts/build_encoder.py"


rule pretrain_encoder:
    """Train SimSiam on the training slides' tiles, across all granted GPUs."""
    input:
        needs("pretrain_encoder"),
    output:
        receipt=receipt("pretrain_encoder"),
    log:
        log_file("pretrain_encoder"),
    conda:
        "../../envs/hemil.yaml"
    threads: threads_here(1, on_cluster=8)
    resources:
        mem_mb=memory("pretrain_encoder"),
        runtime=minutes("pretrain_encoder"),
        gpu=gpu_count(here=len(GPUS) or granted("gpu") or 1),
    params:
        gpu_use=gpu_use(),
        results=PLAN.results,
        slides=slides("pretrain_encoder"),
    message:
        "pretrain_encoder {wildcards.name}: {params.slides}"
    script:
        "../scripts/pretrain_encoder.py"


rule embed_slides:
    """Turn each slide's tiles into a Zarr bag. On one machine, two jobs share a GPU."""
    input:
        needs("embed_slides"),
    output:
        receipt=receipt("embed_slides"),
    log:
        log_file("embed_slides"),
    conda:
        "../../envs/hemil.yaml"
    threads: threads_here(EMBED_WORKERS, on_cluster=8)
    resources:
        mem_mb=memory("embed_slides"),
        runtime=minutes("embed_slides"),
        gpu=gpu_count(here=0 if GPUS else 1),
    params:
        gpu_use=gpu_use(here="shared"),
        results=PLAN.results,
        slides=slides("embed_slides"),
    message:
        "embed_slides {wildcards.name}: {params.slides}"
    script:
        "../scripts/embed_slides.py"


rule import_features:
    """Turn feature files made elsewhere into Zarr bags."""
    input:
        needs("import_features"),
    output:
        receipt=receipt("import_features"),
    log:
        log_file("import_features"),
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=memory("import_features"),
        runtime=minutes("import_features"),
    params:
        results=PLAN.results,
        slides=slides("import_features"),
    message:
        "import_features {wildcards.name}: {params.slides}"
    script:
        "../scripts/import_features.py"
