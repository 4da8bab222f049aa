"""Two parts of the data whose classes have different shares, and the weights that mend that.

Only the shares are taken to differ: within a class, both parts have the same distribution.
docs/proofs.md has the argument, under "Class shares that differ".
"""

from collections.abc import Sequence

import numpy as np
import scipy  # which loads `stats` on first use

# The share of pairs of files from one distribution that are wrongly said to differ.
_LEVEL = 0.001

Counts = Sequence[float] | np.ndarray  # each class's rows; with soft labels, its expected rows


def shares_of(counts: Counts) -> np.ndarray:
    return np.asarray(counts) / np.sum(counts)


def differ_beyond_chance(train: Counts, test: Counts) -> bool:
    """By Pearson's χ² test that both parts are drawn with the same shares."""
    table = np.array([train, test])
    occurring = table[:, table.any(axis=0)]
    return bool(scipy.stats.chi2_contingency(occurring).pvalue < _LEVEL)


def class_weights(counts: Counts, wanted: Counts) -> np.ndarray:
    """w_y = π'_y / π_y, which takes rows with the shares π to the `wanted` shares π'.

    A class with no rows gets 0.
    """
    shares = shares_of(counts)
    return shares_of(wanted) / np.where(shares > 0, shares, np.inf)


def effective_share(counts: Counts, weights: np.ndarray) -> float:
    """Kish's effective sample size (Σw)² / Σw², as a share of the rows."""
    shares = shares_of(counts)
    return float((shares @ weights) ** 2 / (shares @ weights**2))
