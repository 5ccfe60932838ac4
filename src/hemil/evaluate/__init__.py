"""The tables of predictions, their metrics, and paired comparisons of models."""

from hemil.evaluate.comparisons import AucDifference, paired_auc
from hemil.evaluate.predictions import PREDICTION_FILES, write_predictions
from hemil.evaluate.tables import METRIC_FILES, evaluate_study
from hemil.outcomes.bootstrap import Estimate

__all__ = [
    "METRIC_FILES",
    "PREDICTION_FILES",
    "AucDifference",
    "Estimate",
    "evaluate_study",
    "paired_auc",
    "write_predictions",
]
