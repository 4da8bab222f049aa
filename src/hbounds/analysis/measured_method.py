"""One method's errors over its seeds and folds, as a ranking compares them.

A method is a loss with a way of training. It has a model for each seed and fold. A seed's models
together decide every row once, and the method's error is the mean over the seeds.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np

from hbounds.core.interval import Interval
from hbounds.evaluation.confidence import ConfidenceInterval, fold_inflation
from hbounds.evaluation.results import Decisions, Measurement
from hbounds.evaluation.sampling import Sample


@dataclass(frozen=True)
class Accuracy:
    value: float
    standard_error: float


@dataclass(frozen=True)
class Accuracies:
    """With no adversary, under the attack, and as certified."""

    clean: Accuracy
    attacked: Accuracy
    certified: Accuracy


@dataclass(frozen=True, eq=False)
class MeasuredMethod:
    """`seeds[s][k]` is seed s's model for fold k, and the `sample` has the rows of all folds.

    If it is judged by the `attack_only`, the attack's error stands for both ends. It is one of
    `method_count` methods, any of which might beat a constant by luck.
    """

    seeds: Mapping[int, list[Measurement]]
    sample: Sample
    attack_only: bool
    method_count: int

    @cached_property
    def seed_risks(self) -> Interval:
        """The target's risk for each seed, [seeds]."""
        ends = self._by_seed(lambda model: list(model.target.risk))
        return Interval(ends[:, 0], ends[:, 1])

    @cached_property
    def error(self) -> Interval:
        """The mean risk, which the ranking orders by."""
        mean = self.seed_risks.mean()
        return Interval.exact(mean.lo) if self.attack_only else mean

    @property
    def seed_std(self) -> float:
        """The standard deviation, over the seeds, of the error that attacks found."""
        if len(self.seeds) < 2:
            return math.nan
        return float(np.std(self.seed_risks.lo, ddof=1))

    @cached_property
    def losses(self) -> dict[int, np.ndarray]:
        """By seed, each row's loss under the attack and as certified, [2, n]."""
        losses = {}
        for seed, decisions in zip(self.seeds, self._judged, strict=True):
            attacked = self.sample.losses(decisions.predicted, decisions.robust.hi)
            certified = self.sample.losses(decisions.predicted, decisions.robust.lo)
            losses[seed] = np.stack([attacked, certified])
        return losses

    @cached_property
    def standard_error(self) -> float:
        """Of one seed's error over the rows, in the mean over the seeds."""
        errors = [self.sample.standard_error(s.predicted, s.robust.lo) for s in self._judged]
        return float(np.mean(errors))

    @property
    def clean_error(self) -> float:
        return float(self._by_seed(lambda model: model.summary.clean_error).mean())

    @property
    def balanced_error(self) -> float:
        attacked, certified = self._by_seed(lambda model: model.summary.balanced_error).mean(0)
        return float(attacked if self.attack_only else certified)

    @cached_property
    def balanced_interval(self) -> ConfidenceInterval:
        ends = [self.sample.balanced_interval(s.predicted, s.robust) for s in self._judged]
        low, high = np.mean(ends, axis=0)
        return ConfidenceInterval(low, high)

    @cached_property
    def accuracies(self) -> Accuracies | None:
        """1 less the target's risk, where that is an error of the top class, plain or balanced."""
        if not (self.sample.target.is_zero_one or self.sample.target.balances_classes):
            return None
        return Accuracies(
            clean=self._accuracy(lambda seed: np.ones(len(seed.predicted))),
            attacked=self._accuracy(lambda seed: seed.robust.hi),
            certified=self._accuracy(lambda seed: seed.robust.lo),
        )

    @cached_property
    def abstention_rate(self) -> float | None:
        """The share of the rows that get a further action, over all seeds and folds."""
        if not self.sample.target.actions:
            return None
        return self._by_seed(lambda model: model.summary.abstention_rate).mean()

    @property
    def kept_error(self) -> float | None:
        """The error on all the other rows, if there are any."""
        if self.abstention_rate is None or self.abstention_rate == 1:
            return None
        return self._by_seed(_kept_and_wrong).mean() / (1 - self.abstention_rate)

    @cached_property
    def constant_risk(self) -> float:
        """Of the best decision that is the same for all rows of all folds."""
        risks = self._by_seed(lambda model: model.summary.constant_risks)[0]
        return self.sample.target.best_constant(risks)

    @cached_property
    def beats_constant(self) -> bool:
        """Whether its confidence interval ends below the best constant's risk.

        The confidence holds for all the methods at once, by Bonferroni's correction.
        """
        for folds in self.seeds.values():
            if all(model.is_constant for model in folds):
                return False
        if self.sample.target.balances_classes:  # with a rare class, a standard error misleads
            return self.upper_limit(self.method_count) < self.constant_risk
        quantile = NormalDist().inv_cdf(1 - self.sample.level / self.method_count / 2)
        return self.error.hi + quantile * self.standard_error < self.constant_risk

    def upper_limit(self, method_count: int) -> float:
        """Of the population's risk, at a confidence that holds for so many methods at once."""
        sample = replace(self.sample, level=self.sample.level / method_count)
        limits = [sample.risk_interval(s.predicted, s.robust).high for s in self._judged]
        if sample.target.balances_classes:  # whose interval already allows for the folds
            return float(np.mean(limits))
        margin = (np.mean(limits) - self.error.hi) * math.sqrt(fold_inflation(sample.fold_sizes))
        worst_risk = max(*limits, 1.0, sample.stake.max())
        return float(min(self.error.hi + margin, worst_risk))

    def _by_seed(self, value: Callable[[Measurement], Any]) -> np.ndarray:
        """Each seed's mean of a value over its folds, weighed by their rows, [seeds, …]."""
        values = [[value(model) for model in folds] for folds in self.seeds.values()]
        return np.average(values, axis=1, weights=self.sample.fold_sizes)

    @cached_property
    def _decisions(self) -> list[Decisions]:
        """Each seed's, on the rows of all folds."""
        by_fold = [[model.decisions for model in folds] for folds in self.seeds.values()]
        return [Decisions.joined(folds) for folds in by_fold]

    @cached_property
    def _judged(self) -> list[Decisions]:
        """The same, as the ranking takes them."""
        if self.attack_only:
            return [seed.as_attacked() for seed in self._decisions]
        return self._decisions

    def _accuracy(self, robust: Callable[[Decisions], np.ndarray]) -> Accuracy:
        values = []
        standard_errors = []
        for seed in self._decisions:
            values.append(1 - self.sample.losses(seed.predicted, robust(seed)).mean())
            standard_errors.append(self.sample.standard_error(seed.predicted, robust(seed)))
        return Accuracy(float(np.mean(values)), float(np.mean(standard_errors)))


def _kept_and_wrong(model: Measurement) -> float:
    """The share of all rows on which it predicts a class, and errs."""
    kept = 1 - (model.summary.abstention_rate or 0.0)
    return (model.summary.kept_error or 0.0) * kept
