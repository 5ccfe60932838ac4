"""Find out whether site or scanner gives the label away, and if so make folds that hold it out."""

import math
from collections import Counter
from dataclasses import replace
from statistics import NormalDist
from typing import get_args

from hemil.cohort.deal import deal_folds, folds_are_whole, site_groups
from hemil.cohort.study import SlideRow, Source, Study
from hemil.config import EvaluationSettings

# Two sites with 40% and 60% of one class have V = 0.2; site alone then gives an AUC of 0.6.
MIN_CRAMERS_V = 0.2
MAX_P = 0.01
CONFOUNDED = "The label is confounded with"
GUARDED = "All splits and folds here already hold whole sites out."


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


def _confounding(slides: list[SlideRow], column: str) -> str | None:
    """Describe how the slides' site, scanner or cohort predicts their label, if it does."""
    members = {(getattr(slide, column), str(slide.label), slide.patient_id) for slide in slides}
    pairs = [(place, label) for place, label, _ in members if place is not None]
    v, p = association(pairs)
    if v < MIN_CRAMERS_V or p > MAX_P:
        return None
    n_classes = Counter(place for place, _ in set(pairs))
    n_pure = sum(count == 1 for count in n_classes.values())
    pure = f"; {n_pure} of {len(n_classes)} {column}s have one class only" if n_pure else ""
    return (
        f"{CONFOUNDED} {column}: {column} predicts it among the training patients "
        f"(Cramér's V {v:.2f}{pure}). A model can score by recognising the {column}."
    )


def hold_out_sources(study: Study, settings: EvaluationSettings) -> Study:
    """Warn of each source that predicts the label, and give a `site_fold` by the first that can."""
    training = [slide for slide in study.slides if slide.is_training]
    warnings: list[str] = []
    for source in get_args(Source):
        if (warning := _confounding(training, source)) is None:
            continue
        if not warnings:
            study = replace(study, held_out=source)
        if source == settings.group_by:
            advice = GUARDED
        elif not (fold_of := _hold_out(training, source, settings)):
            advice = (
                f"Too few {source}s have each class to hold {source}s out, so no result here can "
                f"tell the label from the {source}. Test on slides from other {source}s."
            )
        elif study.n_site_folds:
            advice = "Only sites are held out. To hold out scanners, give them as `site`."
        else:
            advice = f"Trust the AUC with {source}s held out (split `val-sites`) over `val`."
            slides = [replace(s, site_fold=fold_of.get(s.slide_id)) for s in study.slides]
            n_folds = len(set(fold_of.values()))
            study = replace(study, slides=slides, n_site_folds=n_folds, held_out=source)
        warnings.append(f"{warning} {advice}")
    if not warnings and (warning := _confounding(training, "cohort")):
        warnings.append(f"{warning} If cohorts differ in hospital, give that in a `site` column.")
    return replace(study, warnings=[*warnings, *study.warnings])


def _hold_out(
    slides: list[SlideRow], source: Source, settings: EvaluationSettings
) -> dict[str, int]:
    """Return each slide's fold, in as many folds as can have every class; none if two cannot."""
    groups = site_groups(slides, source)
    for n_folds in range(settings.folds, 1, -1):
        folds = deal_folds(groups, n_folds, {}, settings.seed)
        if folds_are_whole(groups, folds, n_folds):
            return {s.slide_id: folds[group.name] for group in groups for s in group.slides}
    return {}
