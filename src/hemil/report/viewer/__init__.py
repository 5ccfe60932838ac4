"""A zoomable viewer of a study's slides, with their masks, heatmaps and outlines."""

from hemil.report.viewer.server import ViewerServer, serve
from hemil.report.viewer.source import Source

__all__ = ["Source", "ViewerServer", "serve"]
