"""One method's models in a ranking."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from statistics import NormalDist
from typing import Any

import numpy as np

from hbounds.analysis.paired_test import paired_p_value
from hbounds.core.interval import Interval
from hbounds.evaluation.results import Decisions, Measurement
from hbounds.evaluation.sampling import ConfidenceInterval, Sample, inflation
from hbounds.reporting.tables.outcome import Outcome
from hbounds.reporting.tables.rows import Row

ACCURACIES = ("clean", "attacked", "certified")
CONSTANT = "no better than a constant"


@dataclass(frozen=True)
class Entrant:
    """One loss's models: for each seed, one for each fold.

    Without a certificate, the attack's error stands for both ends.
    """

    outcomes: list[list[Outcome]]
    sample: Sample
    attack_only: bool
    rivals: int  # with which it shares the chance of beating a constant by luck

    @cached_property
    def seeds(self) -> list[list[Measurement]]:
        return [[o.measured for o in folds if o.measured] for folds in self.outcomes]

    @cached_property
    def _joined(self) -> list[Decisions]:
        return [Decisions.joined([m.decisions for m in folds]) for folds in self.seeds]

    @cached_property
    def decisions(self) -> list[Decisions]:
        return [one.as_attacked() if self.attack_only else one for one in self._joined]

    def by_seed(self, value: Callable[[Measurement], Any]) -> np.ndarray:
        """Over all rows, each of which is in one fold."""
        values = [[value(fold) for fold in folds] for folds in self.seeds]
        return np.average(values, axis=1, weights=self.sample.sizes)

    @cached_property
    def risk(self) -> Interval:
        return Interval(*self.by_seed(lambda m: list(m.target.risk)).T)

    @cached_property
    def error(self) -> Interval:
        lo, hi = self.risk.mean()
        return Interval(lo, lo if self.attack_only else hi)

    @cached_property
    def by_row(self) -> Interval:
        losses = self.sample.losses
        seeds = [
            [losses(d.predicted, e) for e in (d.robust.hi, d.robust.lo)] for d in self.decisions
        ]
        return Interval(*np.mean(seeds, axis=0))

    @cached_property
    def standard_error(self) -> float:
        errors = [self.sample.standard_error(d.predicted, d.robust.lo) for d in self.decisions]
        return float(np.mean(errors))

    def accuracies(self) -> Row:
        """1 less the target's risk, where that is a rate: with no adversary, and at both ends."""
        if not (self.sample.target.is_zero_one or self.sample.by_class):
            return {}
        found, sample = defaultdict(list), self.sample
        for seed in self._joined:
            ends = np.ones(len(seed.predicted)), seed.robust.hi, seed.robust.lo
            for kind, robust in zip(ACCURACIES, ends, strict=True):
                found[f"{kind}_accuracy"].append(1 - sample.losses(seed.predicted, robust).mean())
                error = sample.standard_error(seed.predicted, robust)
                found[f"{kind}_accuracy_standard_error"].append(error)
        return {name: float(np.mean(values)) for name, values in found.items()}

    @cached_property
    def balanced_interval(self) -> ConfidenceInterval:
        ends = [self.sample.balanced_interval(d.predicted, d.robust) for d in self.decisions]
        return ConfidenceInterval(*np.mean(ends, axis=0))

    @cached_property
    def constant_risk(self) -> float:
        """Of one decision for all folds."""
        risks = self.by_seed(attrgetter("summary.constant_risks"))[0]
        return self.sample.target.best_constant(risks)

    def handed_over(self) -> Row:
        """Over the rows of all seeds and folds."""
        if not self.sample.target.actions:
            return {}
        rates = self.by_seed(attrgetter("summary.abstention_rate"))
        wrong = self.by_seed(_wrong_and_kept).mean()
        return {"abstention_rate": rates.mean(), "kept_error": wrong / (1 - rates.mean() or np.nan)}

    @cached_property
    def beats_constant(self) -> bool:
        if any(all(m.summary.predicted_classes == 1 for m in folds) for folds in self.seeds):
            return False
        if self.sample.by_class:
            return self.upper_limit(self.rivals) < self.constant_risk
        quantile = NormalDist().inv_cdf(1 - self.sample.level / self.rivals / 2)
        return self.error.hi + quantile * self.standard_error < self.constant_risk

    def upper_limit(self, among: int) -> float:
        """Of the population's risk, at a confidence that holds for so many entrants at once."""
        sample = replace(self.sample, level=self.sample.level / among)
        ends = [sample.risk_interval(d.predicted, d.robust).high for d in self.decisions]
        if sample.by_class:
            return float(np.mean(ends))
        reach = (np.mean(ends) - self.error.hi) * math.sqrt(inflation(sample.sizes))
        return float(min(self.error.hi + reach, max(*ends, 1.0, sample.stake.max())))

    def __lt__(self, other: "Entrant") -> bool:
        mine, theirs = ((not e.beats_constant, e.error.hi, e.error.lo) for e in (self, other))
        return mine < theirs

    def p_value(self, best: "Entrant", among: int, with_seeds: bool = True) -> float:
        """That its lower end tops the leader's upper end by luck.

        The leader is picked on these same rows, so any pair `among` so many might have been tested.
        """
        excess, seeds = self.by_row.lo - best.by_row.hi, (self.risk.lo, best.risk.lo)
        shape = self.sample.sizes, self.sample.groups, max(1, math.comb(among, 2))
        return paired_p_value(excess, seeds if with_seeds else (), *shape)

    def standing(self, best: "Entrant", p_value: float) -> str:
        if not self.beats_constant:
            return CONSTANT
        return "best" if self is best else "tied" if p_value >= self.sample.level else "worse"


def _wrong_and_kept(measured: Measurement) -> float:
    return (measured.summary.kept_error or 0.0) * (1 - (measured.summary.abstention_rate or 0.0))
