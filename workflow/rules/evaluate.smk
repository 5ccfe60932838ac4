rule collect_predictions:
    """Gather a target's predictions, by all of its models, into tables."""
    input:
        HEMIL.reads(
            models=HEMIL.target + "models/{encoder}/{aggregator}/",
            scores=HEMIL.target + "scores/{encoder}/{aggregator}/{slide_id}.npz",
        ),
    output:
        HEMIL.writes(
            "collect_predictions",
            predictions=HEMIL.target + "predictions.tsv",
            patient_predictions=HEMIL.target + "patient_predictions.tsv",
            fold_predictions=HEMIL.target + "fold_predictions.tsv",
            site_predictions=HEMIL.target + "site_predictions.tsv",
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


rule evaluate_models:
    """Compute metrics with intervals, and compare the models."""
    input:
        HEMIL.reads(
            predictions=HEMIL.target + "predictions.tsv",
            scores=HEMIL.target + "scores/{encoder}/{aggregator}/{slide_id}.npz",
            outlines="{annotation}",
        ),
    output:
        HEMIL.writes(
            "evaluate_models",
            metrics=HEMIL.target + "metrics.tsv",
            site_metrics=HEMIL.target + "site_metrics.tsv",
            subgroup_metrics=HEMIL.target + "subgroup_metrics.tsv",
            comparisons=HEMIL.target + "comparisons.tsv",
            subgroup_comparisons=HEMIL.target + "subgroup_comparisons.tsv",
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
