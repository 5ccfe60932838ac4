"""The tables of predictions, their metrics, and paired comparisons of models."""

from hemil.evaluate.clinical import covariate_warnings, load_clinical
from hemil.evaluate.comparisons import AucDifference, paired_auc
from hemil.evaluate.predictions import save_clinical, write_predictions
from hemil.evaluate.tables import evaluate_study
from hemil.evaluate.targets import TARGETS_FILE, compare_targets
from hemil.outcomes.bootstrap import Estimate

__all__ = [
    "TARGETS_FILE",
    "AucDifference",
    "Estimate",
    "compare_targets",
    "covariate_warnings",
    "evaluate_study",
    "load_clinical",
    "paired_auc",
    "save_clinical",
    "write_predictions",
]
