"""Heatmaps, QuPath exports, the report and the viewer.

These functions import their modules late: heatmap jobs need neither pandas, Jinja nor matplotlib.
"""

from hemil.cohort.study import Study
from hemil.config import Config
from hemil.store import Results

__all__ = ["headline", "write_report", "write_study_report"]


def write_report(study: Study, config: Config, results: Results) -> None:
    """Write one target's `report.html` and `figures/*.svg` from its result files.

    A study with no training slides is the external validation of a saved model.
    """
    from hemil.report.evaluation import Evaluation
    from hemil.report.page import write_target_page

    write_target_page(Evaluation(study, config, results))


def write_study_report(study: Study, config: Config, results: Results) -> None:
    """Write the `report.html` that compares a study's targets, from `targets.tsv`."""
    from hemil.report.targets import write_study_page

    write_study_page(study, config, results)


def headline(study: Study, config: Config, results: Results) -> str | None:
    """Return the figure that leads one target's report, with its interval, as a line of text."""
    from hemil.report.evaluation import Evaluation

    return Evaluation(study, config, results).headline_text()
