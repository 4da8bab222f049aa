"""How far an error on the evaluation rows may be from the population's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads `special` on first use, so that training does not wait for it

from hbounds.core.interval import Interval
from hbounds.targets.base import Target, balancing_weights


class ConfidenceInterval(NamedTuple):
    """It misses the population's value in at most about its sample's `level` of all samples."""

    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return {f"{name}_ci_low": self.low, f"{name}_ci_high": self.high}


@dataclass(frozen=True)
class Sample:
    """The rows as they were drawn: with their own labels, before identical points were pooled.

    `stake` [n] and `gain` [n, outputs] are the target's, and `shares` the balanced error's gain.
    Throughout, `robust` [n] says where the `predicted` decision survives the adversary.
    """

    target: Target
    stake: np.ndarray
    gain: np.ndarray
    shares: np.ndarray
    groups: np.ndarray  # numbered from 0
    sizes: tuple[int, ...]  # of the folds, whose rows come one after another
    level: float = 0.05  # 1 less the confidence

    @classmethod
    def of(
        cls,
        p: np.ndarray,
        groups: np.ndarray | None,
        target: Target,
        repeats: Sequence[float] = (),
        confidence: float = 0.95,
    ) -> "Sample":
        groups = np.arange(len(p)) if groups is None else groups
        labels = target.labels(p)
        shares = target.over_actions(labels * balancing_weights(labels, repeats))
        numbered = np.unique(groups, return_inverse=True)[1]
        return cls(
            target, target.stake(p), target.gain(p), shares, numbered, (len(p),), 1 - confidence
        )

    @classmethod
    def joined(cls, folds: Sequence["Sample"]) -> "Sample":
        starts = np.cumsum([0, *(fold.groups.max() + 1 for fold in folds[:-1])])
        parts = [
            (f.stake, f.gain, f.shares, f.groups + s) for f, s in zip(folds, starts, strict=True)
        ]
        stake, gain, shares, groups = map(np.concatenate, zip(*parts, strict=True))
        sizes = tuple(size for fold in folds for size in fold.sizes)
        return cls(folds[0].target, stake, gain, shares, groups, sizes, folds[0].level)

    @property
    def by_class(self) -> bool:
        """The target's weights follow the sample, so class sizes add no error."""
        return self.target.name == "balanced"

    def losses(self, predicted: np.ndarray, robust: np.ndarray) -> np.ndarray:
        """A value for each row, whose mean is the target's risk and varies as that does."""
        if self.by_class:
            return self._balanced_losses(predicted, robust)
        return self.stake - self.target.of_taken(self.gain, predicted) * robust

    def standard_error(self, predicted: np.ndarray, robust: np.ndarray) -> float:
        variance = variance_of_mean(self.losses(predicted, robust), self.groups)
        return math.sqrt(variance * inflation(self.sizes))

    def reach(self, values: np.ndarray, span: float | None = None) -> float:
        """How far the mean of a value for each row may be from the population's, either way.

        It is Student's, widened as Wilson's is for values of this `span` that no row may show.
        """
        if not np.isfinite(values).all():
            return math.inf
        draws = self.groups.max() + 1
        span = np.abs(values - values.mean()).max() if span is None else span
        quantile = scipy.special.stdtrit(draws - 1, 1 - self.level / 2)
        unseen = quantile * span / (2 * draws)
        variance = variance_of_mean(values, self.groups)
        return float(quantile * (math.sqrt(variance + unseen**2) + unseen))

    def risk_interval(self, predicted: np.ndarray, robust: Interval) -> ConfidenceInterval:
        """Clopper and Pearson's, on Korn and Graubard's (1998) effective number of rows."""
        if self.by_class:
            return self.balanced_interval(predicted, robust)
        ends, groups, costs = [], self.groups.max() + 1, self.target.costs
        most = 1.0 if costs is None else self.stake.max() or costs.max()
        for sign, survives in ((-1, robust.hi), (1, robust.lo)):
            shares = self.losses(predicted, survives) / most
            share, variance = shares.mean().clip(0, 1), variance_of_mean(shares, self.groups)
            varies = variance > 1e-20
            draws = share * (1 - share) / variance * groups / (groups - 1) if varies else groups
            reach = self._below(share if sign < 0 else 1 - share, draws)
            ends.append(most * (share + sign * reach))
        return ConfidenceInterval(*map(float, ends))

    def _below(self, share: Any, draws: Any) -> Any:
        """How far below a share its Clopper–Pearson interval starts."""
        start = scipy.special.betaincinv(draws * share, draws * (1 - share) + 1, self.level / 2)
        return share - np.nan_to_num(start)

    def balanced_error(self, predicted: np.ndarray, robust: np.ndarray) -> float:
        return float(self._weights @ self._missed(predicted, robust))

    def balanced_interval(self, predicted: np.ndarray, robust: Interval) -> ConfidenceInterval:
        """Each class's Clopper–Pearson interval, combined as Zou and Donner (2008) do.

        With many small classes that is too short, so it reaches as far as that of all rows as one.
        """
        ends, draws, weights = [], self._draws, self._weights
        for sign, survives in ((-1, robust.hi), (1, robust.lo)):
            missed = self._missed(predicted, survives)
            share = missed if sign < 0 else 1 - missed
            # Classes that share rows or groups err together.
            binomial = (weights**2 * share * (1 - share) * self._unbiasing / draws).sum()
            binomial *= 1 + 1 / max(1, self.groups.max())  # as `variance_of_mean` does
            found = variance_of_mean(self._balanced_losses(predicted, survives), self.groups)
            scale = (found / binomial if found > binomial > 0 else 1.0) * inflation(self.sizes)
            total = weights.sum()
            as_one = self._below(weights @ share / total, total**2 / (weights**2 / draws).sum())
            reach = max(math.hypot(*weights * self._below(share, draws)), total * as_one)
            reach *= math.sqrt(scale)
            ends.append(float(np.clip(weights @ missed + sign * reach, 0, 1)))
        return ConfidenceInterval(*ends)

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.shares.mean(0)

    @cached_property
    def _draws(self) -> np.ndarray:
        """Kish's effective number of independent draws of each class; 1 for one that is absent."""
        squares = np.array([(np.bincount(self.groups, c) ** 2).sum() for c in self.shares.T])
        return np.divide(self.shares.sum(0) ** 2, squares, np.ones_like(squares), where=squares > 0)

    @cached_property
    def _unbiasing(self) -> np.ndarray:
        return self._draws / np.maximum(self._draws - 1, 1)

    def _missed(self, predicted: np.ndarray, robust: np.ndarray) -> np.ndarray:
        """The error on each class."""
        recalled = (self.target.taken(self.shares, predicted).T * robust).mean(1)
        return (1 - recalled / np.where(self._weights > 0, self._weights, 1)).clip(0, 1)

    def _balanced_losses(self, predicted: np.ndarray, robust: np.ndarray) -> np.ndarray:
        missed, factor = self._missed(predicted, robust), np.sqrt(self._unbiasing)
        earned = self.target.taken(self.shares, predicted) @ factor * robust
        return self.shares @ ((1 - missed) * factor) - earned + self._weights @ missed


def variance_of_mean(values: np.ndarray, groups: np.ndarray) -> float:
    """Where the groups, numbered from 0, are the independent draws. One group tells nothing."""
    sums = np.bincount(groups, values - values.mean()) / len(values)
    return float(sums @ sums) * len(sums) / (len(sums) - 1) if len(sums) > 1 else math.nan


def inflation(sizes: Sequence[int]) -> float:
    """Folds share training rows. This is Nadeau and Bengio's (2003) allowance in the variance."""
    return 1.0 if len(sizes) < 2 else 1 + len(sizes) / (len(sizes) - 1)
