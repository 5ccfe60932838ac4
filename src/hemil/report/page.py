"""What goes into one target's report."""

import pandas as pd

from hemil.report import breakdowns
from hemil.report.checks import elsewhere, find_warnings
from hemil.report.comparison import compare_models, compare_with_clinical
from hemil.report.evaluation import Evaluation, Scope, size
from hemil.report.figures.learning import learning_plots
from hemil.report.figures.selection import scope_plots
from hemil.report.gallery import MOST_SLIDES, N_ODD_SLIDES, gallery
from hemil.report.layout import Table, write_page
from hemil.report.methods import methods, settings_text
from hemil.report.pictures import shown_slides, top_tiles
from hemil.screen import read_check

N_MISTAKES_SHOWN, N_MISTAKES_LISTED = 6, 100


def write_target_page(evaluation: Evaluation) -> None:
    figures, predictions = evaluation.figures, evaluation.predictions
    models, clinical = compare_models(evaluation), compare_with_clinical(evaluation)
    subgroups, subgroup_plots = breakdowns.subgroups(evaluation)
    curves = scope_plots(evaluation)
    learning = [] if evaluation.is_external else list(learning_plots(evaluation))
    plots = [plot for own in curves.values() for plot in own] + learning + subgroup_plots
    plots += [comparison.plot for comparison in (models, clinical) if comparison]

    scored = evaluation.labelled(predictions[predictions["split"] != "val-sites"])
    mistakes = figures.mistakes(scored)
    # Slides that the ensemble predicted show what a user will get; others stand in if none is.
    new = predictions[predictions["split"].isin(["test", "unlabelled"])]
    shown = new if len(new) else scored
    examples = [shown_slides(evaluation, rows, 1) for rows in figures.typical(shown)]
    write_page(
        "report.html",
        evaluation.results,
        plots,
        evaluation=evaluation,
        breakdowns=breakdowns,
        size=size,
        warnings=find_warnings(evaluation),
        elsewhere=elsewhere(evaluation),
        models=models,
        clinical=clinical,
        curves=curves,
        sections=list(figures.sections(evaluation.calibration, evaluation.coverage)),
        subgroups=subgroups,
        subgroup_plots=subgroup_plots,
        sites=breakdowns.sites(evaluation),
        learning=learning,
        screening=[
            (model, check.text)
            for model in evaluation.models
            if (check := read_check(evaluation.results.model(*model)))
        ],
        top_tiles=top_tiles(evaluation, shown),
        examples=[slide for found in examples for slide in found],
        scored=scored,
        mistakes=mistakes,
        mistake_table=_mistake_table(evaluation, mistakes[:N_MISTAKES_LISTED]),
        shown_mistakes=shown_slides(evaluation, mistakes, N_MISTAKES_SHOWN),
        # With several targets, the study's own report has all the masks.
        gallery=gallery(
            evaluation.quality, N_ODD_SLIDES if evaluation.results.target else MOST_SLIDES
        ),
        quality=evaluation.quality,
        methods=methods(evaluation),
        settings=settings_text(evaluation.config),
    )


def _mistake_table(evaluation: Evaluation, mistakes: pd.DataFrame) -> Table:
    figures = evaluation.figures
    rows = [
        [
            row["slide_id"],
            evaluation.name(Scope(row["cohort"], row["split"])),
            figures.outcome(row),
            figures.prediction(row),
        ]
        for row in mistakes.to_dict("records")
    ]
    return Table(["Slide", "Split", "Outcome", "Prediction"], rows)
