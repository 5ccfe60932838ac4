"""The paper's tables and figures, from a study's own results."""

from hemil.report.paper.folder import write_paper

__all__ = ["write_paper"]
