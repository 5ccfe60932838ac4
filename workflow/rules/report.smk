rule draw_heatmaps:
    """Draw each slide's heatmap and export its tiles for QuPath."""
    input:
        needs("draw_heatmaps"),
    output:
        receipt=receipt("draw_heatmaps"),
    log:
        log_file("draw_heatmaps"),
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=memory("draw_heatmaps"),
        runtime=minutes("draw_heatmaps"),
    params:
        results=PLAN.results,
        slides=slides("draw_heatmaps"),
    message:
        "draw_heatmaps {wildcards.name}: {params.slides}"
    script:
        "../scripts/draw_heatmaps.py"


rule write_report:
    """Write the one-file report and its figures."""
    input:
        ready=ancient(ready),
        metrics=ancient(f"{RESULTS}/metrics.tsv"),
        site_metrics=ancient(f"{RESULTS}/site_metrics.tsv"),
        comparisons=ancient(f"{RESULTS}/comparisons.tsv"),
    output:
        html=report(f"{RESULTS}/report.html", caption="../report/report.rst", category="Report"),
        figures=report(
            directory(f"{RESULTS}/.state/figures"), patterns=["{name}.svg"], category="Figures"
        ),
    log:
        "logs/write_report.log",
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=doubling(SUMMARY_MB),
        runtime=doubling(SUMMARY_MINUTES, LONGEST_MINUTES),
    params:
        results=PLAN.results,
    script:
        "../scripts/write_report.py"


rule write_paper:
    """Write the paper's tables and figures."""
    input:
        ready=ancient(ready),
        metrics=ancient(f"{RESULTS}/metrics.tsv"),
        site_metrics=ancient(f"{RESULTS}/site_metrics.tsv"),
        comparisons=ancient(f"{RESULTS}/comparisons.tsv"),
    output:
        page=f"{RESULTS}/paper/README.md",
    log:
        "logs/write_paper.log",
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=doubling(SUMMARY_MB),
        runtime=doubling(SUMMARY_MINUTES, LONGEST_MINUTES),
    params:
        results=PLAN.results,
    script:
        "../scripts/write_paper.py"
