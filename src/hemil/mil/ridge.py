"""Ridge regression for any kind of target, in closed form."""

import numpy as np
from jaxtyping import Float

from hemil.mil.selection import credible_mean
from hemil.outcomes.classes.calibration import log_softmax
from hemil.outcomes.loss import Labels, Loss
from hemil.outcomes.patients import number_patients

# In units of a row's mean squared length.
PENALTIES = np.logspace(-1.5, 3, 19)
LOG_PRIOR = -((np.log10(PENALTIES / 5) / 0.75) ** 2) / 2
LOG_SLOPES = np.log(np.geomspace(0.5, 8, 17))
Rows = Float[np.ndarray, "row feature"]


def fit_ridge(
    x: Rows, labels: Labels, loss: Loss
) -> tuple[Float[np.ndarray, "feature logit"], Float[np.ndarray, " logit"]]:
    """Return weights and biases.

    The penalties are averaged by their marginal likelihood (MacKay 1992), which is steadier than
    cross-validation when events are few. The slope is then set by the true loss, on predictions
    that each leave their own patient out.
    """
    x, labels = _by_patient(x, labels)
    targets, weights = loss.quadratic(labels)
    shares = weights / weights.sum()
    centre, bias = shares.astype(x.dtype) @ x, shares @ targets
    roots = np.sqrt(len(x) * shares)[:, None]
    a, b = (x - centre) * roots.astype(x.dtype), (targets - bias) * roots
    variances, axes = _spectrum(a)
    if not (len(variances) and b.any()):
        return np.zeros((x.shape[1], len(bias))), 0 * bias
    along = axes.T @ b
    penalties = PENALTIES[:, None] * variances.sum() / len(x)
    misfit = np.square(b).sum() - variances / (variances + penalties) @ np.square(along).sum(1)
    if loss.has_known_noise:  # A score is split between two logits, which halves its square.
        cost = 2 * misfit * weights.mean()
    else:
        cost = (len(x) - 1) * np.log(misfit.clip(1e-12))
    cost = (cost + np.log1p(variances / penalties).sum(1)) * (len(bias) - 1) / 2
    gains = np.exp(log_softmax(LOG_PRIOR - cost)) @ (1 / (variances + penalties))

    fitted = axes @ ((variances * gains)[:, None] * along)
    leverage = np.square(axes) @ (variances * gains) + shares
    left_out = (b - (b - fitted) / (1 - leverage[:, None]).clip(1e-6)) / roots
    # The average patient gets logits of 0, as in the networks.
    average = loss.shares(labels)
    choices = np.exp(LOG_SLOPES)[:, None, None] * (left_out - average @ left_out)
    slope = np.exp(credible_mean(LOG_SLOPES, choices, labels, loss))
    solution = slope * (a.T @ (axes @ (gains[:, None] * along)).astype(x.dtype))
    return solution, -average.astype(x.dtype) @ x @ solution


def _by_patient(x: Rows, labels: Labels) -> tuple[Rows, Labels]:
    """Average the rows of each patient's slides that share a label."""
    keys = np.c_[number_patients(labels.patients)[0], labels.values]
    _, first, cases = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    merged = x[first]
    for case in np.flatnonzero(np.bincount(cases) > 1):
        merged[case] = x[cases == case].mean(0)
    weights = np.bincount(cases, labels.weights)
    return merged, Labels(labels.values[first], labels.patients[first], weights)


def _spectrum(a: Rows) -> tuple[Float[np.ndarray, " axis"], Float[np.ndarray, "row axis"]]:
    """Return the eigenvalues of aa' that are not zero, and their vectors."""
    import torch  # Its eigh keeps to float32, which takes half the time.

    is_wide = a.shape[0] <= a.shape[1]
    gram = torch.from_numpy(a @ a.T if is_wide else a.T @ a)
    variances, axes = (part.numpy() for part in torch.linalg.eigh(gram))
    kept = variances > max(1e-6 * variances[-1], 1e-12)
    variances, axes = variances[kept], axes[:, kept]
    return variances.astype(float), axes if is_wide else a @ axes / np.sqrt(variances)
