"""The textbook pieces from which every standard error and confidence interval is made."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads `special` on first use, so that training does not wait for it


class ConfidenceInterval(NamedTuple):
    """An interval for a value of the population. Unlike an `Interval`, it can miss."""

    low: float
    high: float


def variance_of_mean(values: np.ndarray, groups: np.ndarray) -> float:
    """The variance of the mean of `values` [n], where each group of rows is one independent draw.

    It is the cluster-robust estimate G/(G − 1) · Σ_g (Σ_{i in g} (v_i − mean) / n)², which is
    s²/n where each row is its own group. `groups` [n] numbers the G groups from 0. One group
    says nothing of the variance, and gives NaN.
    """
    group_sums = np.bincount(groups, values - values.mean()) / len(values)
    count = len(group_sums)
    if count < 2:
        return math.nan
    return float(group_sums @ group_sums) * count / (count - 1)


def has_heavy_tail(values: np.ndarray, unit: float) -> bool:
    """Whether `values` [n] seem to come from a distribution of infinite variance.

    That is where the tail index ξ is above 1/2. Hill's (1975) estimate of ξ is the mean logarithm
    of the √n largest values over the next. A `unit` is added to each, since most may be near 0.
    """
    if not np.isfinite(values).all():
        return False  # nothing is known of them
    largest = np.sort(values - values.min() + unit)[::-1][: math.isqrt(len(values)) + 1]
    return bool(np.log(largest[:-1] / largest[-1]).mean() > 1 / 2)


def fold_inflation(fold_sizes: Sequence[int]) -> float:
    """1 + K/(K − 1): how much a variance grows because K folds share their training rows.

    It is the correction of Nadeau and Bengio (2003), Inference for the Generalization Error.
    """
    folds = len(fold_sizes)
    if folds < 2:
        return 1.0
    return 1 + folds / (folds - 1)


def binomial_margin(share: Any, draws: Any, level: float) -> Any:
    """How far below a `share` of so many `draws` its two-sided exact interval starts.

    The start is the level/2 quantile of Beta(k, n − k + 1), for k successes in n draws (Clopper
    and Pearson, 1934). Neither needs to be whole. The margin above a share is the margin below
    1 − share.
    """
    start = scipy.special.betaincinv(draws * share, draws * (1 - share) + 1, level / 2)
    return share - np.nan_to_num(start)  # with no success the quantile is NaN, and the start is 0
