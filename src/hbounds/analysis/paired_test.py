"""Whether one method errs more than another, beyond the luck of rows, folds and seeds."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from hbounds.evaluation.sampling import inflation, variance_of_mean

_LEAST_LOG_P = -100.0


def paired_p_value(
    excess: np.ndarray,
    seeds: Sequence[np.ndarray] = (),
    sizes: Sequence[int] = (),
    groups: np.ndarray | None = None,
    pairs: int = 1,
) -> float:
    """Two-sided, for a positive mean of the differences at each row; 1 if it is not positive.

    `seeds` has each method's error for each of its seeds. The rows come fold by fold, in folds of
    these `sizes`. The result allows for its being the least of so many `pairs`.
    """
    groups = np.arange(len(excess)) if groups is None else groups
    mean, rows = float(excess.mean()), variance_of_mean(excess, groups)
    if mean <= 1e-12 or math.isnan(rows):
        return 1.0
    parts = [(rows * inflation(sizes), groups.max())]  # variances, with their degrees of freedom
    if len(sizes) > 1:  # a fold's rows share one model, so folds can differ more than rows explain
        folds = [part.mean() for part in np.split(excess, np.cumsum(sizes)[:-1])]
        among = np.var(folds, ddof=1) / len(folds) - rows
        parts.append((among * inflation(sizes), len(folds) - 1))
    parts += [(own.var(ddof=1) / len(own), len(own) - 1) for own in seeds if len(own) > 1]
    if not (parts := [part for part in parts if part[0] > (1e-9 * mean) ** 2]):
        return min(1.0, pairs * 0.5 ** int(groups.max()))  # every group agrees: the sign test
    variances, freedoms = np.array(parts).T
    pooled = variances.sum() ** 2 / (variances**2 / freedoms).sum()  # Satterthwaite's freedom
    among_pairs = pairs * 2 * float(scipy.special.stdtr(pooled, -mean / math.sqrt(variances.sum())))
    return min(1.0, max(among_pairs, _banerjee(mean, variances, freedoms)))


def _banerjee(mean: float, variances: np.ndarray, freedoms: np.ndarray) -> float:
    """Each variance gets its own t quantile, which keeps the level even with two seeds (1961)."""

    def slack(log_p: float) -> float:
        quantiles = scipy.special.stdtrit(freedoms, math.exp(log_p) / 2)
        return math.hypot(*np.sqrt(variances) * quantiles) - mean

    if slack(_LEAST_LOG_P) > 0:
        return math.exp(scipy.optimize.bisect(slack, _LEAST_LOG_P, 0, xtol=1e-6))
    return 0.0
