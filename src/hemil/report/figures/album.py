"""Which figures a study gets, and what their files are called."""

import re
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from hemil.report.figures import curves, learning
from hemil.report.figures.models import forest
from hemil.report.figures.style import styled, to_svg
from hemil.report.findings import Findings, Scope
from hemil.report.tables import compared_scopes, ranked_models
from hemil.store import Row, read_table

MOST_SCOPES = 12
CURVES = {
    "roc": curves.roc,
    "precision-recall": curves.precision_recall,
    "calibration": curves.calibration,
    "confusion": curves.confusion,
}


def scope_stems(findings: Findings) -> dict[Scope, str]:
    """Name the scopes that get curves: each split's largest, then the others in order."""
    largest = filter(None, (findings.largest(scope.split) for scope in findings.scopes))
    stems: dict[Scope, str] = {}
    for scope in list(dict.fromkeys([*largest, *findings.scopes]))[:MOST_SCOPES]:
        cohort = re.findall("[a-z0-9]+", scope.group.lower()[:40]) if findings.cohorts[1:] else []
        stem = "-".join([scope.split, *cohort])
        stems[scope] = f"{stem}_{len(stems)}" if stem in stems.values() else stem
    return stems


def draw_figures(findings: Findings) -> dict[str, bytes]:
    """Return each figure's SVG by its file's name, less the extension."""
    with styled():
        return {name: to_svg(figure) for name, figure in _figures(findings)}


def _history(folder: Path) -> list[Row]:
    return read_table(path) if (path := folder / "history.tsv").exists() else []


def _figures(findings: Findings) -> Iterator[tuple[str, Figure]]:
    for scope, stem in scope_stems(findings).items():
        verdicts = findings.labelled(scope)
        several_classes = len({verdict.label for verdict in verdicts}) > 1
        for name, draw in CURVES.items():
            if several_classes or name == "confusion":
                yield f"{name}-{stem}", draw(verdicts, findings.study)
    if len(findings.models) > 1 and (scopes := compared_scopes(findings)):
        yield "models", forest(findings, ranked_models(findings), scopes)
    if history := _history(findings.results.model(*findings.lead)):
        yield "training", learning.training(history)
    histories = {
        encoder.name: history
        for encoder in findings.config.encoders
        if encoder.kind == "simsiam"
        and (history := _history(findings.results.encoder(encoder.name)))
    }
    if histories:
        yield "simsiam", learning.pretraining(histories)
