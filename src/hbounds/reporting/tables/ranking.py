"""Which loss to use: a ranking by the target's risk, in which a difference must pass a test."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from statistics import NormalDist
from typing import Any

import numpy as np

from hbounds.evaluation.measurement import BASES, Decisions, Measurement
from hbounds.evaluation.paired_test import paired_p_value
from hbounds.evaluation.sampling import ConfidenceInterval, Sample
from hbounds.interval import Interval
from hbounds.reporting.tables.collect import Outcome
from hbounds.reporting.tables.rows import HANDOVER, METHOD, SETUP, Row, key

ACCURACIES = ("clean", "attacked", "certified")
COLUMNS = [
    *(*SETUP, *METHOD, "target", "rank", "standing", "error_lo", "error_hi", "basis", "seed_std"),
    *("standard_error", "p_value", "clean_error", "balanced_error", "balanced_error_ci_low"),
    *("balanced_error_ci_high", "majority_error", "seeds", "folds", "eval_rows", "caveat"),
    *(f"{kind}_accuracy{part}" for kind in ACCURACIES for part in ("", "_standard_error")),
    *HANDOVER,
]
CONSTANT = "no better than a constant"
ONE_SEED = "with one seed, the ranking cannot tell a loss from training luck; add seeds"
FEW_SEEDS = "some losses are tied only because their seeds may have been lucky; add seeds"


@dataclass(frozen=True)
class _Entrant:
    """One loss's models: for each seed, one for each fold.

    Without a certificate, the attack's error stands for both ends.
    """

    outcomes: list[list[Outcome]]
    sample: Sample
    attack_only: bool

    @cached_property
    def seeds(self) -> list[list[Measurement]]:
        return [[o.measured for o in folds if o.measured] for folds in self.outcomes]

    @cached_property
    def decisions(self) -> list[Decisions]:
        seeds = [Decisions.joined([m.decisions for m in folds]) for folds in self.seeds]
        return [one.as_attacked() if self.attack_only else one for one in seeds]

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
        for seed in (Decisions.joined([m.decisions for m in folds]) for folds in self.seeds):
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
            return self.balanced_interval.high < self.constant_risk
        quantile = NormalDist().inv_cdf(1 - self.sample.level / 2)
        return self.error.hi + quantile * self.standard_error < self.constant_risk


def _wrong_and_kept(measured: Measurement) -> float:
    return (measured.summary.kept_error or 0.0) * (1 - (measured.summary.abstention_rate or 0.0))


def _contests(outcomes: list[Outcome]) -> Iterator[list[list[list[Outcome]]]]:
    """For each setup, method and seed, the folds. A seed that lacks a fold is left out."""
    contests: Any = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for outcome in outcomes:
        # A table's error is on the very points that it was trained on.
        if outcome.measured and not outcome.cell.given and not outcome.cell.set.tabular:
            row = key(outcome)
            setup, method = (tuple(row[name] for name in names) for names in (SETUP, METHOD))
            contests[setup][method][row["seed"]].append(outcome)
    for methods in contests.values():
        whole = (
            [f for f in seeds.values() if len(f) == (f[0].cell.dataset.spec.folds or 1)]
            for seeds in methods.values()
        )
        if entrants := list(filter(None, whole)):
            yield entrants


def ranking_rows(outcomes: list[Outcome]) -> Iterator[Row]:
    """For the cells of one dataset and hypothesis set."""
    for contest in _contests(outcomes):
        models = [o.measured for one in contest for folds in one for o in folds if o.measured]
        attack_only = 2 * sum(m.attack_only for m in models) > len(models)
        sample = Sample.joined([o.sample for o in contest[0][0] if o.sample])
        entrants = [_Entrant(one, sample, attack_only) for one in contest]
        entrants.sort(key=lambda one: (not one.beats_constant, one.error.hi, one.error.lo))
        # The leader is picked on these same rows, so any pair might have been tested.
        best, pairs, level = entrants[0], max(1, math.comb(len(entrants), 2)), sample.level
        for rank, one in enumerate(entrants, 1):
            # Worse only if its lower end tops the leader's upper end, beyond every kind of luck.
            excess, seeds = one.by_row.lo - best.by_row.hi, (one.risk.lo, best.risk.lo)
            p_value = paired_p_value(excess, seeds, sample.sizes, sample.groups, pairs)
            balanced = one.by_seed(attrgetter("summary.balanced_error")).mean(0)
            standing = "best" if one is best else "tied" if p_value >= level else "worse"
            caveat = ""
            if len(entrants) > 1 and min(len(one.seeds), len(best.seeds)) < 2:
                caveat = ONE_SEED
            elif p_value >= level > paired_p_value(excess, (), sample.sizes, sample.groups, pairs):
                caveat = FEW_SEEDS
            yield key(one.outcomes[0][0]) | {
                "rank": rank,
                "standing": standing if one.beats_constant else CONSTANT,
                **one.risk.mean().columns("error"),
                "seed_std": float(np.std(one.risk.lo, ddof=1)) if len(one.seeds) > 1 else math.nan,
                "standard_error": one.standard_error,
                "p_value": p_value,
                "clean_error": float(one.by_seed(attrgetter("summary.clean_error")).mean()),
                "balanced_error": float(balanced[0 if attack_only else 1]),
                **one.balanced_interval.columns("balanced_error"),
                "majority_error": one.constant_risk,
                "basis": BASES[attack_only],
                "seeds": len(one.seeds),
                "caveat": caveat,
                "folds": len(sample.sizes),
                "eval_rows": sum(sample.sizes),
                **one.accuracies(),
                **one.handed_over(),
            }
