"""Heatmaps, QuPath exports, the report and the viewer."""

from hemil.cohort.study import Study
from hemil.config import Config
from hemil.store import Results

__all__ = ["write_report"]


def write_report(study: Study, config: Config, results: Results) -> None:
    """Write `report.html` and `figures/*.svg` from the study's result files."""
    from hemil.report.page import write_page  # Heatmap jobs need neither Jinja nor matplotlib.

    write_page(study, config, results)
