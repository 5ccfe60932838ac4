"""The folds of one target: `fold-0`, and `site_fold-0` where sites are held out."""

from pathlib import Path

from hemil.cohort import SlideRow, Study
from hemil.engine import product
from hemil.stages.common.plan import Model, StudyPlan

SCHEMES = {"fold": "val", "site_fold": "val-sites"}
"""Each way to cross-validate, and its split in the tables."""
REFIT = "refit-0"
"""Trains on every slide that has an outcome, the test slides too."""


def fold_names(study: Study, *schemes: str) -> list[str]:
    counts = {"fold": study.n_folds, "site_fold": study.n_site_folds}
    return [f"{scheme}-{n}" for scheme in schemes or SCHEMES for n in range(counts[scheme])]


def fold_slides(study: Study, fold: str) -> tuple[list[SlideRow], list[SlideRow]]:
    """Return the slides that a fold trains on, and those that it validates on."""
    if fold == REFIT:
        return [slide for slide in study.slides if slide.outcome is not None], []
    scheme, number = fold.split("-")
    slides = [slide for slide in study.slides if slide.is_training]
    return (
        [slide for slide in slides if getattr(slide, scheme) != int(number)],
        [slide for slide in slides if getattr(slide, scheme) == int(number)],
    )


def fold_folders(plan: StudyPlan, model: Model, scheme: str) -> list[Path]:
    folds = fold_names(plan.views[model.target], scheme)
    return [plan.workspace(product("fold", *model, fold)) for fold in folds]
