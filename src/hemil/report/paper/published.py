"""The figures printed in "The Whole Pathological Slide Classification via Weakly Supervised
Learning", to stand beside ours. Each triple is accuracy, AUC and F1.
"""

from typing import NamedTuple

METRICS = {"accuracy": "Accuracy", "auc": "AUC", "f1": "F1"}
COHORTS = {"camelyon16": "Camelyon16", "tcga-nsclc": "TCGA-NSCLC"}


class Published(NamedTuple):
    means: tuple[float, float, float]
    spreads: tuple[float, float, float] | None = None


METHODS = {
    "mean": "Mean pooling",
    "max": "Max pooling",
    "mil-score": "MIL-Score",
    "mil-rnn": "MIL-RNN",
    "abmil": "ABMIL",
    "clam-sb": "CLAM-SB",
    "clam-mb": "CLAM-MB",
    "dsmil": "DSMIL",
    "transmil": "TransMIL",
    "gat": "Graph attention",
}

TABLE_1 = {
    "camelyon16": {
        "mean": Published((0.6667, 0.5283, 0.2712)),
        "max": Published((0.7597, 0.7635, 0.6804)),
        "mil-score": Published((0.7752, 0.8120, 0.7929)),
        "mil-rnn": Published((0.7829, 0.7834, 0.7021)),
        "abmil": Published((0.8295, 0.8793, 0.7442)),
        "clam-sb": Published((0.7907, 0.7709, 0.6667)),
        "clam-mb": Published((0.8140, 0.8135, 0.7073)),
        "dsmil": Published((0.8217, 0.8527, 0.7356)),
        "transmil": Published((0.7984, 0.8189, 0.6977)),
        "gat": Published((0.8372, 0.8876, 0.7586)),
    },
    "tcga-nsclc": {
        "mean": Published((0.8140, 0.8323, 0.7999), (0.0169, 0.0231, 0.0210)),
        "max": Published((0.8345, 0.8634, 0.8223), (0.0062, 0.0263, 0.0067)),
        "mil-score": Published((0.8563, 0.8834, 0.8550), (0.0036, 0.0111, 0.0077)),
        "mil-rnn": Published((0.8575, 0.8754, 0.8557), (0.0072, 0.0093, 0.0070)),
        "abmil": Published((0.8406, 0.8524, 0.8285), (0.0097, 0.0124, 0.0117)),
        "clam-sb": Published((0.8430, 0.8821, 0.8346), (0.0024, 0.0052, 0.0070)),
        "clam-mb": Published((0.8696, 0.8853, 0.8678), (0.0145, 0.0107, 0.0122)),
        "dsmil": Published((0.8853, 0.9004, 0.8855), (0.0084, 0.0252, 0.0099)),
        "transmil": Published((0.8804, 0.9042, 0.8733), (0.0205, 0.0310, 0.0209)),
        "gat": Published((0.8877, 0.9073, 0.8785), (0.0109, 0.0146, 0.0157)),
    },
}

# The paper has its ablations for Camelyon16 alone.
ABLATION_COHORT = "camelyon16"

# By the stains that SimSiam separates; `None` is no pretraining.
TABLE_2 = {
    None: ("ImageNet", Published((0.7984, 0.7825, 0.6977))),
    "": ("SimSiam, greyscale", Published((0.8295, 0.8859, 0.7442))),
    "h": ("SimSiam, H", Published((0.8372, 0.8916, 0.7529))),
    "he": ("SimSiam, H and E", Published((0.8372, 0.8876, 0.7586))),
}

TABLE_3 = {
    "max": ("Max", Published((0.8217, 0.8793, 0.7356))),
    "mean": ("Mean", Published((0.8372, 0.8876, 0.7586))),
}
