"""Logistic regression with one row of weights for each of a study's classes."""

import warnings

import numpy as np
from jaxtyping import Float, Float32, Int64


def fit_logistic(
    x: Float[np.ndarray, "row feature"],
    labels: Int64[np.ndarray, " row"],
    n_classes: int,
    penalty: float,
    row_weights: Float[np.ndarray, " row"] | None = None,
) -> tuple[Float32[np.ndarray, "class feature"], Float32[np.ndarray, " class"]]:
    """Return weights and biases. Classes count equally, and an absent one gets zeros."""
    # Slow to import, and prediction does not need it.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    weights, bias = np.zeros((n_classes, x.shape[1]), np.float32), np.zeros(n_classes, np.float32)
    present = np.unique(labels)
    if len(present) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = LogisticRegression(C=1 / penalty, class_weight="balanced")
            fitted.fit(x, labels, row_weights)
        # Of two classes, scikit-learn gives the second alone a row.
        rows = present[-len(fitted.coef_) :]
        weights[rows], bias[rows] = fitted.coef_, fitted.intercept_
    return weights, bias
