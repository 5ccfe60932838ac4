rule start_run:
    """Try the GPUs, and save the plan that all jobs read, the splits and the provenance."""
    output:
        HEMIL.writes(
            "start_run",
            splits="splits.tsv",
            assignments="assignments.json",
            provenance="provenance.json",
        ),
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
        plan=HEMIL.narrowed,
        gpus=HEMIL.gpus_in_use,
        products=HEMIL.describe,
    message:
        HEMIL.message
    script:
        "../scripts/job.py"


rule tile_slides:
    """Find each slide's tissue mask and tile coordinates."""
    input:
        HEMIL.reads(slide="{path}", outline="{mask}"),
    output:
        HEMIL.writes(
            "tile_slides",
            mask="masks/{slide_id}.png",
            overview="overviews/{slide_id}.jpg",
            tiles="tiles/{slide_id}.tsv",
            record="records/{slide_id}.json",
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


rule fit_stains:
    """Fit each slide's stain matrix."""
    input:
        HEMIL.reads(slide="{path}", tiles="tiles/{slide_id}.tsv"),
    output:
        HEMIL.writes("fit_stains", stains="stains/{slide_id}.json"),
    log:
        HEMIL.log,
    conda:
        f"../../envs/{'histomicstk' if HEMIL.config.stains.method == 'macenko' else 'hemil'}.yaml"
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


rule list_slides:
    """List which slides are used, and why the others are not."""
    input:
        HEMIL.reads(
            records="records/{slide_id}.json",
            stains="stains/{slide_id}.json",
            bags="embeddings/{encoder}/{slide_id}.zarr/",
        ),
    output:
        HEMIL.writes("list_slides", product="listing/embeddings", slides="slides.tsv"),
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
