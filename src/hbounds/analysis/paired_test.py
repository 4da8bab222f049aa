"""By how much one method errs more than another, beyond the luck of rows, seeds and folds.

All methods are trained on each seed's sample and judged on the same rows, so they are compared
within a row, a seed and a fold. The statistic is a pair's mean difference. Its variance is a sum
of parts v_j, each estimated with its own degrees of freedom f_j: the rows', seeds' and folds'.

The seeds' and the folds' parts are estimated twice, and the wider confidence interval counts:

- from the pair alone, which allows for an erratic method, but has few degrees of freedom;
- pooled over all methods, which allows for an erratic one whose few seeds happen to agree.

With K folds, the rows' part is multiplied by 1 + K/(K − 1), since the folds share training rows
(Nadeau and Bengio, 2003). The level is 1 − `confidence`, over all pairs of methods at once. A
seed's luck is taken to be roughly normal.

benchmarks/ranking.py measures the false alarms and the power.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hbounds.core.interval import Interval
from hbounds.evaluation.confidence import fold_inflation

_NO_DIFFERENCE = 1e-12  # what rounding leaves of the difference of equal means
_NO_SPREAD = 1e-9  # and of the standard error of equal values, as a share of their mean
_LEAST_LOG_P = -100.0  # where the search for a p-value starts; a smaller one is 0


@dataclass(frozen=True)
class VariancePart:
    """One source of luck in each pair's mean difference. `variance` is [methods, methods]."""

    variance: np.ndarray
    degrees_of_freedom: int

    def of_pair(self, first: int, second: int) -> "VariancePart":
        return VariancePart(self.variance[first, second], self.degrees_of_freedom)


@dataclass(frozen=True)
class Differences:
    """`mean[i, j]` is the lower end of method i's risk, less the upper end of method j's."""

    mean: np.ndarray
    own_parts: list[VariancePart]
    pooled_parts: list[VariancePart]

    @classmethod
    def of(cls, losses: Interval, groups: np.ndarray, fold_sizes: tuple[int, ...]) -> "Differences":
        """From `losses` [methods, seeds, rows]. The rest is as in a `Sample`."""
        by_row = Interval(losses.lo.mean(axis=1), losses.hi.mean(axis=1))
        mean = by_row.lo.mean(axis=1)[:, None] - by_row.hi.mean(axis=1)
        mean = np.where(np.abs(mean) > _NO_DIFFERENCE, mean, 0.0)
        of_rows = _of_rows(by_row, mean, groups, fold_inflation(fold_sizes))

        by_seed = Interval(losses.lo.mean(axis=2), losses.hi.mean(axis=2))
        by_fold = Interval(_fold_means(by_row.lo, fold_sizes), _fold_means(by_row.hi, fold_sizes))
        of_blocks = [_of_blocks(ends) for ends in (by_seed, by_fold) if min(ends.lo.shape) > 1]
        return cls(mean, [of_rows, *of_blocks], [of_rows, *map(_pooled, of_blocks)])

    def half_width(self, level: float, pairs: int = 1) -> np.ndarray:
        """Of two-sided confidence intervals, of which so many `pairs` hold at once."""
        own = _half_width(self.own_parts, level, pairs)
        pooled = _half_width(self.pooled_parts, level, pairs)
        return np.maximum(own, pooled)

    def lower_limits(self, level: float, pairs: int) -> np.ndarray:
        """[i, j] is the least by which method i is behind method j, for all the pairs at once."""
        return self.mean - self.half_width(level, pairs)

    def p_value(self, method: int, rival: int, pairs: int = 1) -> float:
        """The least level at which the method's interval against the rival lies above 0."""
        pair = Differences(
            self.mean[method, rival],
            [part.of_pair(method, rival) for part in self.own_parts],
            [part.of_pair(method, rival) for part in self.pooled_parts],
        )

        def lower_limit(log_level: float) -> float:
            return float(pair.lower_limits(math.exp(log_level), pairs))

        if pair.mean <= 0 or not lower_limit(0.0) > 0:
            return 1.0
        if lower_limit(_LEAST_LOG_P) >= 0:
            return 0.0
        return math.exp(scipy.optimize.brentq(lower_limit, _LEAST_LOG_P, 0, xtol=1e-7))


def _half_width(parts: list[VariancePart], level: float, pairs: int) -> np.ndarray:
    """The larger of two answers to the Behrens–Fisher problem.

    - Satterthwaite's (1946): √(Σ v_j) times a t quantile with (Σ v_j)² / Σ (v_j² / f_j) degrees of
      freedom, at the level over the number of pairs (Bonferroni's correction).
    - Banerjee's (1961): √(Σ v_j · t(f_j)²). Each part has its own t quantile, which keeps the level
      even with two seeds, where Satterthwaite's does not.
    """
    variances = np.stack([part.variance for part in parts], axis=-1)
    freedoms = np.array([part.degrees_of_freedom for part in parts])
    total = variances.sum(axis=-1)
    with np.errstate(invalid="ignore"):  # a variance of 0 or ∞ gives NaN here, which `fmax` skips
        freedom = total**2 / (variances**2 / freedoms).sum(axis=-1)
        satterthwaite = np.sqrt(total) * -scipy.special.stdtrit(freedom, level / pairs / 2)
        quantiles = scipy.special.stdtrit(freedoms, level / 2)
        banerjee = np.sqrt((variances * quantiles**2).sum(axis=-1))
    return np.fmax(satterthwaite, banerjee)


def _of_rows(
    by_row: Interval, mean: np.ndarray, groups: np.ndarray, inflation: float
) -> VariancePart:
    """`variance_of_mean` of each pair's differences, from `by_row` [methods, rows]."""
    count = int(groups.max()) + 1
    if count < 2:  # one draw says nothing of the variance
        return VariancePart(np.full_like(mean, math.inf), 1)

    def group_sums(values: np.ndarray) -> list[np.ndarray]:
        return [np.bincount(groups, row - row.mean()) / len(row) for row in values]

    squares = _squared_distances(group_sums(by_row.lo), group_sums(by_row.hi))
    variance = squares * count / (count - 1)
    # If all G groups show the same difference d, the variance would be 0. Then d²/G stands for it.
    variance = np.where(variance > (_NO_SPREAD * mean) ** 2, variance, mean**2 / count)
    return VariancePart(variance * inflation, count - 1)


def _fold_means(by_row: np.ndarray, fold_sizes: tuple[int, ...]) -> np.ndarray:
    folds = np.split(by_row, np.cumsum(fold_sizes)[:-1], axis=1)
    return np.column_stack([fold.mean(axis=1) for fold in folds])


def _of_blocks(errors: Interval) -> VariancePart:
    """The luck of the seeds, or of the folds, from each method's `errors` [methods, blocks].

    It is the variance of a pair's differences, so luck that a block gives to both cancels.
    """
    blocks = errors.lo.shape[1]
    lower, upper = (ends - ends.mean(axis=1, keepdims=True) for ends in (errors.lo, errors.hi))
    variance = _squared_distances(lower, upper) / (blocks - 1)
    return VariancePart(variance / blocks, blocks - 1)


def _pooled(part: VariancePart) -> VariancePart:
    """The mean over all pairs, which is what a two-way analysis of variance estimates."""
    methods = len(part.variance)
    mean = part.variance[~np.eye(methods, dtype=bool)].mean()
    return VariancePart(np.full_like(part.variance, mean), (methods - 1) * part.degrees_of_freedom)


def _squared_distances(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    return scipy.spatial.distance.cdist(first, second, "sqeuclidean")
