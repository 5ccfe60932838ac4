rule tile_slides:
    """Find each slide's tissue mask and tile coordinates."""
    input:
        needs("tile_slides"),
    output:
        receipt=receipt("tile_slides"),
    log:
        log_file("tile_slides"),
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=memory("tile_slides"),
        runtime=minutes("tile_slides"),
    params:
        results=PLAN.results,
        slides=slides("tile_slides"),
    message:
        "tile_slides {wildcards.name}: {params.slides}"
    script:
        "../scripts/tile_slides.py"


rule fit_stains:
    """Fit each slide's stain matrix."""
    input:
        needs("fit_stains"),
    output:
        receipt=receipt("fit_stains"),
    log:
        log_file("fit_stains"),
    conda:
        STAIN_ENV
    threads: 1
    resources:
        mem_mb=memory("fit_stains"),
        runtime=minutes("fit_stains"),
    params:
        results=PLAN.results,
        slides=slides("fit_stains"),
    message:
        "fit_stains {wildcards.name}: {params.slides}"
    script:
        "../scripts/fit_stains.py"


rule list_slides:
    """Write slides.tsv: which slides are used, and why the others are not."""
    input:
        needs("list_slides"),
    output:
        receipt=receipt("list_slides"),
    log:
        log_file("list_slides"),
    localrule: True
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=1000,
        runtime=10,
    params:
        results=PLAN.results,
    message:
        "list_slides {wildcards.name}"
    script:
        "../scripts/list_slides.py"
