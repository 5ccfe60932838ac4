"""Feature files of other tools: CLAM, Trident, STAMP, bare tensors and Zarr."""

from hemil.encode.feature_files.exporting import LAYOUTS, Layout, export_features
from hemil.encode.feature_files.importing import import_features

__all__ = ["LAYOUTS", "Layout", "export_features", "import_features"]
