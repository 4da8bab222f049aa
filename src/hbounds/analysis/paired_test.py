"""Whether one method errs more than another, beyond the luck of rows, folds and seeds.

The statistic is the mean d of the two methods' differences at each row. Its variance is a sum of
parts v_j, each estimated with its own degrees of freedom f_j: one for the rows, one for the folds,
and one for each method's seeds. That is the Behrens–Fisher problem. The p-value is the larger of:

- Satterthwaite's (1946): a t-test of d / √(Σ v_j) with (Σ v_j)² / Σ (v_j² / f_j) degrees of
  freedom, times the number of pairs that might have been tested (Bonferroni's correction);
- Banerjee's (1961): the p at which d² = Σ v_j · t(f_j, p/2)². Each part has its own t quantile,
  which keeps the level even with two seeds, where Satterthwaite's does not.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from hbounds.evaluation.confidence import fold_inflation, variance_of_mean

_NO_DIFFERENCE = 1e-12  # what rounding leaves of the difference of equal means
_NO_SPREAD = 1e-9  # and of the standard error of equal values, as a share of their mean
_LEAST_LOG_P = -100.0  # where the search for Banerjee's p-value starts; a smaller one is 0


@dataclass(frozen=True)
class VariancePart:
    variance: float
    degrees_of_freedom: int


def paired_p_value(
    differences: np.ndarray,
    seed_errors: Sequence[np.ndarray] = (),
    fold_sizes: Sequence[int] = (),
    groups: np.ndarray | None = None,
    pairs: int = 1,
) -> float:
    """The two-sided p-value of a positive mean of the `differences` [n]; 1 if it is not positive.

    `seed_errors` has, for each method, the error of each of its seeds. `fold_sizes` and `groups`
    are as in a `Sample`. The result allows for its being the least of so many `pairs`.
    """
    if groups is None:
        groups = np.arange(len(differences))
    mean = float(differences.mean())
    group_count = int(groups.max()) + 1
    if mean <= _NO_DIFFERENCE or group_count < 2:
        return 1.0

    parts = _variance_parts(differences, seed_errors, fold_sizes, groups)
    parts = [part for part in parts if part.variance > (_NO_SPREAD * mean) ** 2]
    if not parts:  # every group shows the same difference, which leaves the sign test
        return min(1.0, pairs * 0.5 ** (group_count - 1))

    variances = np.array([part.variance for part in parts])
    freedoms = np.array([part.degrees_of_freedom for part in parts], dtype=float)
    satterthwaite = pairs * _satterthwaite(mean, variances, freedoms)
    return min(1.0, max(satterthwaite, _banerjee(mean, variances, freedoms)))


def _variance_parts(
    differences: np.ndarray,
    seed_errors: Sequence[np.ndarray],
    fold_sizes: Sequence[int],
    groups: np.ndarray,
) -> list[VariancePart]:
    inflation = fold_inflation(fold_sizes)
    of_rows = variance_of_mean(differences, groups)
    parts = [VariancePart(of_rows * inflation, int(groups.max()))]

    folds = len(fold_sizes)
    if folds > 1:
        # A fold's rows share one model, so folds can differ by more than their rows explain.
        by_fold = np.split(differences, np.cumsum(fold_sizes)[:-1])
        of_folds = float(np.var([fold.mean() for fold in by_fold], ddof=1)) / folds
        parts.append(VariancePart((of_folds - of_rows) * inflation, folds - 1))

    for errors in seed_errors:
        seeds = len(errors)
        if seeds > 1:
            parts.append(VariancePart(errors.var(ddof=1) / seeds, seeds - 1))
    return parts


def _satterthwaite(mean: float, variances: np.ndarray, freedoms: np.ndarray) -> float:
    degrees_of_freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    statistic = mean / math.sqrt(variances.sum())
    return 2 * float(scipy.special.stdtr(degrees_of_freedom, -statistic))


def _banerjee(mean: float, variances: np.ndarray, freedoms: np.ndarray) -> float:
    def half_width_less_mean(log_p: float) -> float:
        quantiles = scipy.special.stdtrit(freedoms, math.exp(log_p) / 2)
        return math.hypot(*(np.sqrt(variances) * quantiles)) - mean

    if half_width_less_mean(_LEAST_LOG_P) > 0:
        return math.exp(scipy.optimize.bisect(half_width_less_mean, _LEAST_LOG_P, 0, xtol=1e-6))
    return 0.0
