rule fetch_encoder:
    """Download an encoder's files, loading no model. No other rule uses the network."""
    input:
        HEMIL.reads(),
    output:
        HEMIL.writes("fetch_encoder"),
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


rule build_encoder:
    """Load and check a downloaded, local or user's own model, and write its encoder folder."""
    input:
        HEMIL.reads(),
    output:
        HEMIL.writes("build_encoder", encoder="encoders/{encoder}/"),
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


rule pretrain_encoder:
    """Train SimSiam on the training slides' tiles, across all granted GPUs."""
    input:
        HEMIL.reads(slides="{path}", tiles="tiles/{slide_id}.tsv", stains="stains/{slide_id}.json"),
    output:
        HEMIL.writes("pretrain_encoder", encoder="encoders/{encoder}/"),
    log:
        HEMIL.log,
    conda:
        "../../envs/hemil.yaml"
    threads: HEMIL.threads(HEMIL.cores, on_cluster=8)
    resources:
        mem_mb=HEMIL.memory,
        runtime=HEMIL.minutes,
        gpu=HEMIL.gpu_count(here=len(HEMIL.gpus) or HEMIL.granted("gpu") or 1),
    params:
        results=HEMIL.results,
        products=HEMIL.describe,
        gpu_use=HEMIL.gpu_use(),
    message:
        HEMIL.message
    script:
        "../scripts/job.py"


rule embed_slides:
    """Turn each slide's tiles into a Zarr bag. On one machine, two jobs share a GPU."""
    input:
        HEMIL.reads(slide="{path}", tiles="tiles/{slide_id}.tsv", encoder="encoders/{encoder}/"),
    output:
        HEMIL.writes("embed_slides", bag="embeddings/{encoder}/{slide_id}.zarr/"),
    log:
        HEMIL.log,
    conda:
        "../../envs/hemil.yaml"
    threads: HEMIL.threads(HEMIL.cores // embedding_jobs(HEMIL.cores, len(HEMIL.gpus)), on_cluster=8)
    resources:
        mem_mb=HEMIL.memory,
        runtime=HEMIL.minutes,
        gpu=HEMIL.gpu_count(here=0 if HEMIL.gpus else 1),
    params:
        results=HEMIL.results,
        products=HEMIL.describe,
        gpu_use=HEMIL.gpu_use(here="shared"),
    message:
        HEMIL.message
    script:
        "../scripts/job.py"


rule import_features:
    """Turn feature files made elsewhere into Zarr bags."""
    input:
        HEMIL.reads(features="{features}"),
    output:
        HEMIL.writes("import_features", bag="embeddings/{encoder}/{slide_id}.zarr/"),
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


rule fill_cache:
    """Copy what other studies can use into the folder that `cache` names."""
    input:
        HEMIL.reads(
            tiles="tiles/{slide_id}.tsv",
            stains="stains/{slide_id}.json",
            encoder="encoders/{encoder}/",
            bags="embeddings/{encoder}/{slide_id}.zarr/",
        ),
    output:
        HEMIL.writes("fill_cache"),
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
