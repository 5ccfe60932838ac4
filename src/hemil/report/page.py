"""The report: one HTML file that needs no network and runs no script."""

from collections.abc import Iterable
from importlib.metadata import version
from itertools import islice

from jinja2 import Environment, PackageLoader, StrictUndefined

from hemil.cohort.study import Study
from hemil.cohort.words import counted
from hemil.config import Config
from hemil.report import tables
from hemil.report.figures.album import CURVES, draw_figures, scope_stems
from hemil.report.findings import Findings, decimals, n_patients
from hemil.report.gallery import gallery
from hemil.report.methods import methods, settings_text
from hemil.report.pictures import Case, case, data_url, top_tiles
from hemil.report.verdicts import Verdict
from hemil.report.words import listed
from hemil.report.worries import find_worries
from hemil.store import Results, atomic, write_text

N_MISTAKES_SHOWN = 6
MOST_EXAMPLES = 10


def write_page(study: Study, config: Config, results: Results) -> None:
    findings = Findings(study, config, results)
    figures = draw_figures(findings)
    with atomic(results.root / "figures") as folder:
        folder.mkdir()
        for name, svg in figures.items():
            (folder / f"{name}.svg").write_bytes(svg)

    labelled = findings.pooled("test") + findings.pooled("val")
    mistakes = sorted((v for v in labelled if v.is_wrong), key=lambda v: -(v.error or 0))
    environment = Environment(
        loader=PackageLoader("hemil.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=counted, listed=listed, decimals=decimals)
    environment.globals.update(findings=findings, study=study, tables=tables, n_patients=n_patients)
    page = environment.get_template("report.html").render(
        version=version("hemil"),
        worries=find_worries(findings),
        figures={name: data_url(svg, "svg+xml") for name, svg in figures.items()},
        curves=CURVES,
        stems=scope_stems(findings),
        top_tiles=top_tiles(findings),
        examples=_examples(findings),
        mistakes=mistakes,
        shown_mistakes=_cases(findings, mistakes, N_MISTAKES_SHOWN),
        gallery=gallery(findings),
        methods=methods(findings),
        settings=settings_text(findings),
    )
    write_text(results.root / "report.html", page)


def _cases(findings: Findings, verdicts: Iterable[Verdict], most: int) -> list[Case]:
    return list(islice(filter(None, (case(findings, verdict) for verdict in verdicts)), most))


def _examples(findings: Findings) -> list[Case]:
    """Return the middle slide, by probability, of those called each class and not wrongly."""
    examples = []
    for name in findings.study.classes[:MOST_EXAMPLES]:
        called = [
            verdict
            for verdict in findings.verdicts
            if verdict.split != "val" and verdict.predicted == name and not verdict.is_wrong
        ]
        called.sort(key=lambda verdict: verdict.probabilities[verdict.predicted])
        examples += _cases(findings, called[len(called) // 2 :], 1)
    return examples
