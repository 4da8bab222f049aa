"""The balanced error Σ_k w_k e_k and its sampling error, where e_k is the error on class k.

The weights w_k are fixed, whatever the classes' sizes in the sample. So each class is a binomial
sample of its own, and a rare class decides how well the sum is known.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hbounds.core.interval import Interval
from hbounds.evaluation.confidence import (
    ConfidenceInterval,
    binomial_margin,
    fold_inflation,
    variance_of_mean,
)
from hbounds.targets.base import Target


@dataclass(frozen=True)
class BalancedError:
    """On one sample, whose fields `Sample` explains.

    `shares` [n, outputs] is each row's p(y|x), scaled so that column k has the mean w_k.
    """

    target: Target
    shares: np.ndarray
    groups: np.ndarray
    fold_sizes: tuple[int, ...]
    level: float

    def value(self, predicted: np.ndarray, robust: np.ndarray) -> float:
        return float(self._weights @ self.class_errors(predicted, robust))

    def losses(self, predicted: np.ndarray, robust: np.ndarray) -> np.ndarray:
        """A value for each row, [n], whose mean is the balanced error and varies as that does.

        A row adds how far its own recall is below its class's, so that the number of rows that a
        class happens to have adds no variance.
        """
        class_errors = self.class_errors(predicted, robust)
        unbiasing = np.sqrt(self._bessel_correction)
        expected = self.shares @ ((1 - class_errors) * unbiasing)
        recalled = self.target.taken(self.shares, predicted) @ unbiasing * robust
        return expected - recalled + self._weights @ class_errors

    def interval(self, predicted: np.ndarray, robust: Interval) -> ConfidenceInterval:
        """From below the error that attacks found to above the certified error."""
        attacked = self.class_errors(predicted, robust.hi)
        below = self._margin(attacked, self.losses(predicted, robust.hi))
        low = np.clip(self._weights @ attacked - below, 0, 1)

        certified = self.class_errors(predicted, robust.lo)
        above = self._margin(1 - certified, self.losses(predicted, robust.lo))
        high = np.clip(self._weights @ certified + above, 0, 1)
        return ConfidenceInterval(float(low), float(high))

    def _margin(self, rates: np.ndarray, losses: np.ndarray) -> float:
        """How far below Σ_k w_k r_k its interval starts, for each class's `rates` r, [outputs].

        The classes' own exact margins m_k combine as √(Σ_k (w_k m_k)²) (Zou and Donner, 2008).
        With many small classes that is too short, so the margin is at least that of all the rows
        as one binomial sample.
        """
        weights = self._weights
        class_margins = binomial_margin(rates, self._draws, self.level)
        combined = math.hypot(*(weights * class_margins))

        total = weights.sum()
        pooled_draws = total**2 / (weights**2 / self._draws).sum()
        pooled = total * binomial_margin(weights @ rates / total, pooled_draws, self.level)

        inflation = self._design_effect(rates, losses) * fold_inflation(self.fold_sizes)
        return max(combined, pooled) * math.sqrt(inflation)

    def _design_effect(self, rates: np.ndarray, losses: np.ndarray) -> float:
        """The variance that the rows show, over that of independent classes, and at least 1.

        Classes that share rows or groups err together.
        """
        terms = self._weights**2 * rates * (1 - rates) * self._bessel_correction / self._draws
        # `variance_of_mean` has the same factor, G/(G − 1) for G groups.
        independent = terms.sum() * (1 + 1 / max(1, self.groups.max()))
        observed = variance_of_mean(losses, self.groups)
        return observed / independent if observed > independent > 0 else 1.0

    def class_errors(self, predicted: np.ndarray, robust: np.ndarray) -> np.ndarray:
        """e_k, [outputs]."""
        recalled = (self.target.taken(self.shares, predicted).T * robust).mean(1)
        weights = np.where(self._weights > 0, self._weights, 1)
        return (1 - recalled / weights).clip(0, 1)

    @cached_property
    def _weights(self) -> np.ndarray:
        """w_k, [outputs]."""
        return self.shares.mean(0)

    @cached_property
    def _draws(self) -> np.ndarray:
        """Kish's effective number of independent draws of each class, [outputs].

        It is (Σ_g s_g)² / Σ_g s_g², where s_g is group g's share of the class. A class that is
        absent gets 1.
        """
        by_group = [np.bincount(self.groups, column) for column in self.shares.T]
        squares = np.array([(shares**2).sum() for shares in by_group])
        totals = self.shares.sum(0)
        return np.divide(totals**2, squares, out=np.ones_like(squares), where=squares > 0)

    @cached_property
    def _bessel_correction(self) -> np.ndarray:
        """n/(n − 1) for each class, [outputs]."""
        return self._draws / np.maximum(self._draws - 1, 1)
