"""How far a mean over the evaluation rows may be from the population's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # which loads `special` on first use, so that training does not wait for it

from hbounds.core.interval import Interval
from hbounds.evaluation.balanced_error import BalancedError
from hbounds.evaluation.confidence import (
    ConfidenceInterval,
    binomial_margin,
    fold_inflation,
    variance_of_mean,
)
from hbounds.targets.base import Target, balancing_weights

_NO_VARIANCE = 1e-20  # what rounding leaves of the variance of equal shares


@dataclass(frozen=True)
class Sample:
    """The rows as they were drawn: with their own labels, before identical points were pooled.

    - `stake` [n] and `gain` [n, outputs] are the target's: a row's loss is its stake, less the gain
      of the decision if that survives the adversary. `shares` is the gain of the balanced error.
    - `class_rows` [classes] counts each class's rows.
    - `groups` [n] numbers the independent draws from 0.
    - `fold_sizes` counts each fold's rows, which come one fold after another.
    - `level` is 1 less the confidence.

    In the methods, `predicted` [n] is a model's decision at each row, and `robust` [n] says where
    it survives. As an interval, `robust.lo` is what is certified, and `robust.hi` is what no attack
    broke.
    """

    target: Target
    stake: np.ndarray
    gain: np.ndarray
    shares: np.ndarray
    class_rows: np.ndarray
    groups: np.ndarray
    fold_sizes: tuple[int, ...]
    level: float = 0.05

    @classmethod
    def of(
        cls,
        p: np.ndarray,
        groups: np.ndarray | None,
        target: Target,
        repeats: Sequence[float] = (),
        confidence: float = 0.95,
    ) -> "Sample":
        """From each row's own p(y|x), [n, outcomes]. `balancing_weights` explains `repeats`."""
        if groups is None:
            groups = np.arange(len(p))
        labels = target.labels(p)
        return cls(
            target=target,
            stake=target.stake(p),
            gain=target.gain(p),
            shares=target.over_actions(labels * balancing_weights(labels, repeats)),
            class_rows=labels.sum(axis=0),
            groups=np.unique(groups, return_inverse=True)[1],
            fold_sizes=(len(p),),
            level=1 - confidence,
        )

    @classmethod
    def joined(cls, folds: Sequence["Sample"]) -> "Sample":
        """All the rows of a cross-validation, each from the fold that held it out."""
        groups = []
        first_group = 0
        for fold in folds:
            groups.append(fold.groups + first_group)
            first_group += fold.group_count
        return cls(
            target=folds[0].target,
            stake=np.concatenate([fold.stake for fold in folds]),
            gain=np.concatenate([fold.gain for fold in folds]),
            shares=np.concatenate([fold.shares for fold in folds]),
            class_rows=np.sum([fold.class_rows for fold in folds], axis=0),
            groups=np.concatenate(groups),
            fold_sizes=tuple(size for fold in folds for size in fold.fold_sizes),
            level=folds[0].level,
        )

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def losses(self, predicted: np.ndarray, robust: np.ndarray) -> np.ndarray:
        """A value for each row, [n], whose mean is the target's risk and varies as that does."""
        if self.target.balances_classes:
            return self._balanced.losses(predicted, robust)
        return self.stake - self.target.of_taken(self.gain, predicted) * robust

    def standard_error(self, predicted: np.ndarray, robust: np.ndarray) -> float:
        """Of the target's risk."""
        variance = variance_of_mean(self.losses(predicted, robust), self.groups)
        return math.sqrt(variance * fold_inflation(self.fold_sizes))

    def half_width(self, values: np.ndarray, span: float | None = None) -> float:
        """Of a confidence interval for the population's mean, around the mean of `values` [n].

        Student's half-width t·√v is 0 where all the rows agree, and too short where a large value
        is rare. So it is widened in the manner of Wilson's (1927) interval for a share, to

            t·(√(v + u²) + u),  with u = t·span / (2G),

        for G groups and a variance v of the mean. The `span` is how far a value that no row shows
        may lie from the others. By default it is the largest deviation among the rows.
        """
        if not np.isfinite(values).all():
            return math.inf
        if span is None:
            span = np.abs(values - values.mean()).max()
        quantile = scipy.special.stdtrit(self.group_count - 1, 1 - self.level / 2)
        unseen = quantile * span / (2 * self.group_count)
        variance = variance_of_mean(values, self.groups)
        return float(quantile * (math.sqrt(variance + unseen**2) + unseen))

    def risk_interval(self, predicted: np.ndarray, robust: Interval) -> ConfidenceInterval:
        """For the target's risk: from below what attacks found to above what is certified.

        The losses are scaled to [0, 1], and their mean gets Clopper and Pearson's interval.
        """
        if self.target.balances_classes:
            return self.balanced_interval(predicted, robust)
        scale = self.stake.max() or self.target.largest_cost

        share, draws = self._as_binomial(self.losses(predicted, robust.hi) / scale)
        low = share - binomial_margin(share, draws, self.level)

        share, draws = self._as_binomial(self.losses(predicted, robust.lo) / scale)
        high = share + binomial_margin(1 - share, draws, self.level)
        return ConfidenceInterval(float(scale * low), float(scale * high))

    def balanced_error(self, predicted: np.ndarray, robust: np.ndarray) -> float:
        """The error with every class weighed equally, whatever the target."""
        return self._balanced.value(predicted, robust)

    def class_errors(self, predicted: np.ndarray, robust: Interval) -> Interval:
        """The share of each class that is missed, [outputs], from attacks to certificates."""
        attacked = self._balanced.class_errors(predicted, robust.hi)
        certified = self._balanced.class_errors(predicted, robust.lo)
        return Interval(attacked, certified)

    def balanced_interval(self, predicted: np.ndarray, robust: Interval) -> ConfidenceInterval:
        return self._balanced.interval(predicted, robust)

    def _as_binomial(self, losses: np.ndarray) -> tuple[float, float]:
        """The mean of `losses` in [0, 1], and how many 0/1 draws would give it the same variance.

        That is Korn and Graubard's (1998) effective sample size. For plain errors it is n.
        """
        share = losses.mean().clip(0, 1)
        variance = variance_of_mean(losses, self.groups)
        groups = self.group_count
        if variance > _NO_VARIANCE:
            return share, share * (1 - share) / variance * groups / (groups - 1)
        return share, groups

    @cached_property
    def _balanced(self) -> BalancedError:
        return BalancedError(self.target, self.shares, self.groups, self.fold_sizes, self.level)
