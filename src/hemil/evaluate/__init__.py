"""Metrics, their intervals, and paired comparisons of models."""

from hemil.evaluate.bootstrap import Estimate
from hemil.evaluate.comparisons import AucDifference, paired_auc
from hemil.evaluate.tables import evaluate_study

__all__ = ["AucDifference", "Estimate", "evaluate_study", "paired_auc"]
