"""Which cohorts and splits get plots, and what their files are called."""

import re

from hemil.outcomes.figures import Plot
from hemil.report.evaluation import Evaluation, Scope

MOST_SCOPES = 12


def scope_plots(evaluation: Evaluation) -> dict[Scope, list[Plot]]:
    """Return the plots of each split's largest scope, and of as many others as fit."""
    largest = filter(None, (evaluation.largest(scope.split) for scope in evaluation.scopes))
    chosen = list(dict.fromkeys([*largest, *evaluation.scopes]))[:MOST_SCOPES]
    plots: dict[Scope, list[Plot]] = {}
    stems = set()
    for scope in sorted(chosen, key=evaluation.scopes.index):
        parts = re.findall("[a-z0-9]+", scope.group.lower()[:40]) if evaluation.cohorts[1:] else []
        stem = "-".join([scope.split, *parts])
        stem += f"_{len(plots)}" * (stem in stems)
        stems.add(stem)
        cases = evaluation.cases(scope)
        drawn = evaluation.figures.plots(cases) if len(cases) else ()
        plots[scope] = [plot._replace(name=f"{plot.name}-{stem}") for plot in drawn]
    return plots
