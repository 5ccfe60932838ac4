rule collect_predictions:
    """Gather a target's predictions, by all of its models, into tables."""
    input:
        HEMIL.reads(
            models="targets/{target}/models/{encoder}/{aggregator}/",
            scores="targets/{target}/scores/{encoder}/{aggregator}/{slide_id}.npz",
        ),
    output:
        HEMIL.writes(
            "collect_predictions",
            predictions="targets/{target}/predictions.tsv",
            patient_predictions="targets/{target}/patient_predictions.tsv",
            fold_predictions="targets/{target}/fold_predictions.tsv",
            site_predictions="targets/{target}/site_predictions.tsv",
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
            predictions="targets/{target}/predictions.tsv",
            scores="targets/{target}/scores/{encoder}/{aggregator}/{slide_id}.npz",
            outlines="{annotation}",
        ),
    output:
        HEMIL.writes(
            "evaluate_models",
            metrics="targets/{target}/metrics.tsv",
            site_metrics="targets/{target}/site_metrics.tsv",
            subgroup_metrics="targets/{target}/subgroup_metrics.tsv",
            comparisons="targets/{target}/comparisons.tsv",
            subgroup_comparisons="targets/{target}/subgroup_comparisons.tsv",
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
