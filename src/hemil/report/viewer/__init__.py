"""A zoomable viewer of a study's slides, with their masks, heatmaps and outlines."""

from hemil.report.viewer.server import ViewerServer, serve

__all__ = ["ViewerServer", "serve"]
