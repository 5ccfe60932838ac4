"""How far a source of slides, such as their site, predicts an outcome."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance
from typing import NamedTuple


class Association(NamedTuple):
    strength: float = 0.0
    """From 0 to 1, less what many small sites would show by chance."""
    p: float = 1.0
    detail: str = ""
    """The figures in words, with `{source}` for "site" or "scanner"."""


def _chi2_tail(chi2: float, freedom: int) -> float:
    """Wilson and Hilferty's approximation spares every Snakemake start the import of SciPy."""
    variance = 2 / (9 * freedom)
    return 1 - NormalDist(1 - variance, math.sqrt(variance)).cdf((chi2 / freedom) ** (1 / 3))


def cramers_v(sites: Sequence[str], labels: Sequence[str]) -> Association:
    """Cramér's V with Bergsma's correction, and the chi-squared test."""
    n, at_site, in_class = len(sites), Counter(sites), Counter(labels)
    shape = len(at_site), len(in_class)
    if min(shape) < 2 or n <= max(shape):
        return Association()
    cells = Counter(zip(sites, labels, strict=True)).items()
    phi2 = max(0, math.fsum(k * k / (at_site[site] * in_class[c]) for (site, c), k in cells) - 1)
    freedom = (shape[0] - 1) * (shape[1] - 1)
    smaller = min(k - (k - 1) ** 2 / (n - 1) for k in shape)
    v = math.sqrt(max(0, phi2 - freedom / (n - 1)) / (smaller - 1))
    detail = f"Cramér's V {min(v, 1):.2f}"
    if n_pure := sum(k == at_site[site] for (site, _), k in cells):
        detail += f"; {n_pure} of {shape[0]} {{source}}s have one class only"
    return Association(min(v, 1.0), _chi2_tail(n * phi2, freedom), detail)


def correlation_ratio(sites: Sequence[str], scores: Sequence[float]) -> Association:
    """The counterpart of V for numbers. On ranks its test is that of Kruskal and Wallis."""
    at_site = defaultdict(list)
    for site, score in zip(sites, scores, strict=True):
        at_site[site].append(score)
    n, freedom = len(scores), len(at_site) - 1
    if not 0 < freedom < n - 1 or not (variance := pvariance(scores)):
        return Association()
    mean = fmean(scores)
    eta2 = math.fsum(len(own) * (fmean(own) - mean) ** 2 for own in at_site.values()) / variance / n
    strength = math.sqrt(max(0, eta2 - freedom / (n - 1)) / (1 - freedom / (n - 1)))
    p = _chi2_tail((n - 1) * eta2, freedom)
    return Association(strength, p, f"correlation ratio {strength:.2f}")
