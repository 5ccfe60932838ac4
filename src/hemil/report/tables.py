"""The rows of the report's tables."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from hemil.cohort.study import SlideRow
from hemil.report.findings import SPLITS, Estimate, Findings, Scope, n_patients
from hemil.report.verdicts import ModelName

METRIC_NAMES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
    "average_precision": "Average precision",
    "brier": "Brier score (lower is better)",
}
MOST_COLUMNS = 4
ALPHA = 0.05


@dataclass(frozen=True)
class Census:
    """The slides of one cohort and split."""

    cohort: str
    split: str
    slides: list[SlideRow]
    labels: Counter[str | None]
    n_excluded: int


def census(findings: Findings) -> list[Census]:
    splits = {"train": "Training", "val": "Validation", "test": "Test", "unlabelled": "Unlabelled"}
    groups = defaultdict(list)
    for slide in findings.study.slides:
        groups[slide.cohort, list(splits).index(slide.split or "unlabelled")].append(slide)
    rows = []
    for (cohort, split), slides in sorted(groups.items()):
        used = [slide for slide in slides if slide.slide_id not in findings.excluded]
        labels = Counter(slide.label for slide in used)
        name = list(splits.values())[split]
        rows.append(Census(cohort, name, used, labels, len(slides) - len(used)))
    return rows


def metric_rows(findings: Findings, scope: Scope) -> list[tuple[str, list[Estimate | None]]]:
    """Return each metric by slide and, where patients have several slides, by patient."""
    verdicts = findings.labelled(scope)
    levels = ["slide", "patient"] if n_patients(verdicts) < len(verdicts) else ["slide"]
    found = [findings.metrics(scope, level) for level in levels]
    names = METRIC_NAMES | {
        f"{key}_{name}": f"{METRIC_NAMES[key]} for {name}"
        for name in findings.study.classes
        for key in ("auc", "sensitivity", "specificity")
    }
    return [
        (name, [each.get(key) for each in found]) for key, name in names.items() if key in found[0]
    ]


def compared_scopes(findings: Findings) -> list[Scope]:
    """Return the columns of the comparison: each split's largest scope, then other tests."""
    largest = [findings.largest(split) for split in ("val", "val-sites", "test")]
    tests = [scope for scope in findings.scopes if scope.split == "test" and findings.auc(scope)]
    return list(dict.fromkeys(filter(None, largest + tests)))[:MOST_COLUMNS]


def ranked_models(findings: Findings) -> list[ModelName]:
    """Order the models by out-of-fold AUC. An order by test AUC would invite choosing on it."""
    scope = findings.for_choosing

    def score(model: ModelName) -> float:
        auc = findings.auc(scope, model) if scope else None
        return auc.value if auc else 0

    return sorted(findings.models, key=score, reverse=True)


def against_lead(findings: Findings) -> dict[ModelName, tuple[Estimate, float | None]]:
    """Return each model's out-of-fold AUC less the lead's, with its corrected p-value."""
    differences = {}
    scope = findings.for_choosing
    for row in findings.table("comparisons.tsv"):
        if (Scope(row["cohort"], row["split"]), row["level"]) != (scope, "slide"):
            continue
        a, b = (ModelName(row[f"encoder_{side}"], row[f"aggregator_{side}"]) for side in "ab")
        if findings.lead not in (a, b) or not row["difference"]:
            continue
        gap = Estimate.of(row, "difference")
        if a == findings.lead:
            low, high = (None if end is None else 0 - end for end in (gap.high, gap.low))
            gap = Estimate(0 - gap.value, low, high)
        p = float(row["p_adjusted"]) if row["p_adjusted"] else None
        differences[b if a == findings.lead else a] = (gap, p)
    return differences


def better_than_lead(gaps: dict[ModelName, tuple[Estimate, float | None]]) -> list[ModelName]:
    """Return the models that beat the lead out of fold by more than chance, the best first."""
    better = [m for m, (gap, p) in gaps.items() if gap.value > 0 and p is not None and p < ALPHA]
    return sorted(better, key=lambda model: -gaps[model][0].value)


@dataclass(frozen=True)
class SiteRow:
    site: str
    labels: Counter[str | None]
    metrics: dict[str, dict[str, Estimate]]
    """By split, then by metric."""
    sizes: Counter[str]
    """Slides by split."""


def site_rows(findings: Findings) -> list[SiteRow]:
    """Return each site's labelled slides and the lead model's results there, largest first."""
    sites = {slide.slide_id: getattr(slide, findings.study.breakdown) for slide in findings.used}
    labels: dict[str, Counter[str | None]] = defaultdict(Counter)
    for slide in findings.used:
        if (site := sites[slide.slide_id]) and slide.label is not None:
            labels[site][slide.label] += 1
    sizes: dict[str | None, Counter[str]] = defaultdict(Counter)
    for split in SPLITS:
        for verdict in findings.pooled(split):
            sizes[sites.get(verdict.slide_id)][split] += 1
    return [
        SiteRow(
            site,
            labels[site],
            {
                s: findings.site_metrics.get((findings.lead, Scope(site, s), "slide"), {})
                for s in SPLITS
            },
            sizes[site],
        )
        for site in sorted(labels, key=lambda site: (-labels[site].total(), site))
    ]
