rule gather_results:
    """Mark all models, tile scores and heatmaps as up to date."""
    input:
        needs("gather_results"),
    output:
        receipt=receipt("gather_results"),
    log:
        log_file("gather_results"),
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
        "gather_results"
    script:
        "../scripts/gather_results.py"


# These rules' inputs are `ancient`: a copied study has arbitrary file times, and the plan
# decides when they are due.
rule collect_predictions:
    """Gather all models' predictions into tables."""
    input:
        ready=ancient(ready),
    output:
        predictions=f"{RESULTS}/predictions.tsv",
        fold_predictions=f"{RESULTS}/fold_predictions.tsv",
        site_predictions=f"{RESULTS}/site_predictions.tsv",
    log:
        "logs/collect_predictions.log",
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=doubling(SUMMARY_MB),
        runtime=doubling(SUMMARY_MINUTES, LONGEST_MINUTES),
    params:
        results=PLAN.results,
    script:
        "../scripts/collect_predictions.py"


rule evaluate_models:
    """Compute metrics with intervals, and compare the models."""
    input:
        ready=ancient(ready),
        predictions=ancient(f"{RESULTS}/predictions.tsv"),
        fold_predictions=ancient(f"{RESULTS}/fold_predictions.tsv"),
        site_predictions=ancient(f"{RESULTS}/site_predictions.tsv"),
    output:
        metrics=f"{RESULTS}/metrics.tsv",
        site_metrics=f"{RESULTS}/site_metrics.tsv",
        comparisons=f"{RESULTS}/comparisons.tsv",
    log:
        "logs/evaluate_models.log",
    conda:
        "../../envs/hemil.yaml"
    threads: 1
    resources:
        mem_mb=doubling(SUMMARY_MB),
        runtime=doubling(SUMMARY_MINUTES, LONGEST_MINUTES),
    params:
        results=PLAN.results,
    script:
        "../scripts/evaluate_models.py"
