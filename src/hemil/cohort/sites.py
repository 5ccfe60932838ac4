"""Find out whether site gives the label away, and if so make folds that hold sites out."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from statistics import NormalDist

from hemil.cohort.deal import deal_folds, folds_are_whole, site_groups
from hemil.cohort.study import SlideRow
from hemil.config import EvaluationSettings

# Two sites with 40% and 60% of one class have V = 0.2; site alone then gives an AUC of 0.6.
MIN_CRAMERS_V = 0.2
MAX_P = 0.01


def association(pairs: list[tuple[str, str]]) -> tuple[float, float]:
    """Return Cramér's V of (site, class) pairs, with Bergsma's correction, and its p-value."""
    n = len(pairs)
    sites, classes = Counter(site for site, _ in pairs), Counter(label for _, label in pairs)
    n_rows, n_columns = len(sites), len(classes)
    if min(n_rows, n_columns) < 2 or n <= max(n_rows, n_columns):
        return 0.0, 1.0
    cells = Counter(pairs).items()
    phi2 = max(0, math.fsum(k * k / (sites[site] * classes[c]) for (site, c), k in cells) - 1)
    freedom = (n_rows - 1) * (n_columns - 1)
    # Many small sites look like a pattern by chance; the correction takes that part off.
    smaller = min(k - (k - 1) ** 2 / (n - 1) for k in (n_rows, n_columns))
    v = math.sqrt(max(0, phi2 - freedom / (n - 1)) / (smaller - 1))
    # Wilson and Hilferty's chi-squared tail spares every Snakemake start the import of SciPy.
    variance = 2 / (9 * freedom)
    tail = NormalDist(1 - variance, math.sqrt(variance))
    return min(v, 1.0), 1 - tail.cdf((n * phi2 / freedom) ** (1 / 3))


def confounding(slides: Iterable[tuple[str | None, SlideRow]], column: str) -> str | None:
    """Describe how the site (or the like) beside each slide predicts its label, if it does."""
    members = {(place, str(slide.label), slide.patient_id) for place, slide in slides}
    pairs = [(place, label) for place, label, _ in members if place is not None]
    v, p = association(pairs)
    if v < MIN_CRAMERS_V or p > MAX_P:
        return None
    n_classes = Counter(place for place, _ in set(pairs))
    n_pure = sum(count == 1 for count in n_classes.values())
    pure = f"; {n_pure} of {len(n_classes)} {column}s have one class only" if n_pure else ""
    return (
        f"The label is confounded with {column}: {column} predicts it among the training patients "
        f"(Cramér's V {v:.2f}{pure}). A model can score by recognising the {column}."
    )


def hold_out_sites(
    slides: list[SlideRow], settings: EvaluationSettings
) -> tuple[list[SlideRow], int, list[str]]:
    """Return the slides with any `site_fold`, the number of such folds, and warnings."""
    training = [slide for slide in slides if slide.is_training]
    warning = confounding([(slide.site, slide) for slide in training], "site")
    if warning is None:
        by_cohort = confounding([(slide.cohort, slide) for slide in training], "cohort")
        advice = "If cohorts differ in hospital or scanner, give that in a `site` column."
        return slides, 0, [f"{by_cohort} {advice}"] if by_cohort else []
    if settings.group_by == "site":
        return slides, 0, [f"{warning} All splits and folds here already hold whole sites out."]

    groups = site_groups(training)
    for n_folds in range(settings.folds, 1, -1):
        folds = deal_folds(groups, n_folds, {}, settings.seed)
        if folds_are_whole(groups, folds, n_folds):
            fold_of = {s.slide_id: folds[group.names[0]] for group in groups for s in group.slides}
            advice = "Trust the AUC with sites held out (split `val-sites`) over the others."
            slides = [replace(slide, site_fold=fold_of.get(slide.slide_id)) for slide in slides]
            return slides, n_folds, [f"{warning} {advice}"]
    advice = (
        "Too few sites have each class to hold sites out, so no result here can tell the label "
        "from the site. Test on slides from other sites."
    )
    return slides, 0, [f"{warning} {advice}"]
