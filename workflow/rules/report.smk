rule draw_heatmaps:
    """Draw each slide's heatmap and export its tiles for QuPath."""
    input:
        HEMIL.reads(
            scores="targets/{target}/scores/{encoder}/{aggregator}/{slide_id}.npz",
            overview="overviews/{slide_id}.jpg",
        ),
    output:
        HEMIL.writes(
            "draw_heatmaps",
            heatmap="targets/{target}/heatmaps/{encoder}/{aggregator}/{slide_id}.jpg",
            qupath="targets/{target}/heatmaps/{encoder}/{aggregator}/{slide_id}.geojson",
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


rule write_report:
    """Write a target's one-file report and its figures."""
    input:
        HEMIL.reads(
            metrics="targets/{target}/metrics.tsv",
            predictions="targets/{target}/predictions.tsv",
            heatmaps="targets/{target}/heatmaps/{encoder}/{aggregator}/{slide_id}.jpg",
        ),
    output:
        HEMIL.writes(
            "write_report",
            report="targets/{target}/report.html",
            figures="targets/{target}/figures/",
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


rule write_paper:
    """Write the paper's tables and figures."""
    input:
        HEMIL.reads(metrics="targets/{target}/metrics.tsv"),
    output:
        HEMIL.writes("write_paper", paper="targets/{target}/paper/"),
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


rule compare_targets:
    """Rank the targets of a study that has several, and write its report."""
    input:
        HEMIL.reads(metrics="targets/{target}/metrics.tsv"),
    output:
        HEMIL.writes("compare_targets", ranking="targets.tsv", study_report="report.html"),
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
