"""From H&E whole-slide images and slide labels to a classifier, metrics and heatmaps."""
