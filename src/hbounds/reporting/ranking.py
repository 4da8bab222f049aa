"""Which loss to use: a ranking by the target's risk, in which a difference must pass a test."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.special import stdtr

from hbounds.evaluation.measurement import Measurement
from hbounds.interval import Interval
from hbounds.reporting.collect import Outcome
from hbounds.reporting.rows import METHOD, SETUP, Row, key

LEVEL = 0.05
COLUMNS = [
    *(*SETUP, "loss", "rank", "standing", "error_lo", "error_hi", "seed_std", "standard_error"),
    *("p_value", "clean_error", "balanced_error", "majority_error", "basis", "seeds", "caveat"),
    *(*METHOD[1:], "target", "folds", "eval_rows"),
]
CONSTANT = "no better than a constant"
ONE_SEED = "with one seed, the ranking cannot tell a loss from training luck; add seeds"


@dataclass(frozen=True)
class _Entrant:
    """One loss's models: for each seed, one for each fold.

    Without a certificate, the attack's error stands for both ends.
    """

    outcomes: list[list[Outcome]]
    attack_only: bool

    @cached_property
    def seeds(self) -> list[list[Measurement]]:
        return [[o.measured for o in folds if o.measured] for folds in self.outcomes]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(fold.target.conditional_regret.lo) for fold in self.seeds[0]])

    def by_seed(self, value: Callable[[Measurement], float]) -> np.ndarray:
        """Over all rows, each of which is in one fold."""
        values = np.array([[value(fold) for fold in folds] for folds in self.seeds])
        return values @ (self.sizes / self.sizes.sum())

    def mean(self, name: str) -> float:
        return float(self.by_seed(attrgetter(f"summary.{name}")).mean())

    @cached_property
    def risk(self) -> Interval:
        return Interval(*(self.by_seed(attrgetter(f"target.risk.{end}")) for end in ("lo", "hi")))

    def _ends(self, by_seed: Interval) -> Interval:
        lo, hi = (np.mean(ends, axis=0) for ends in by_seed)
        return Interval(lo, lo if self.attack_only else hi)

    @cached_property
    def error(self) -> Interval:
        return self._ends(self.risk)

    @cached_property
    def by_point(self) -> Interval:
        seeds = [np.hstack([list(m.target.conditional_regret) for m in f]) for f in self.seeds]
        return self._ends(Interval(*np.swapaxes(seeds, 0, 1)))

    @cached_property
    def seed_std(self) -> float:
        return float(np.std(self.risk.lo, ddof=1)) if len(self.seeds) > 1 else math.nan

    @cached_property
    def standard_error(self) -> float:
        shares = self.sizes / self.sizes.sum()
        errors = np.array([[m.summary.standard_error for m in folds] for folds in self.seeds])
        return float(np.linalg.norm(errors * shares, axis=1).mean() * _inflation(self.sizes) ** 0.5)

    @cached_property
    def constant_risk(self) -> float:
        """Of one class for all folds. Format 1 stored the best class's alone, and had no folds."""
        folds = zip(self.outcomes[0], self.seeds[0], strict=True)
        risks: Any = [m.summary.constant_risks or [o.constant_risk] for o, m in folds]
        return float(np.average(risks, axis=0, weights=self.sizes).min())

    @cached_property
    def beats_constant(self) -> bool:
        if any(all(m.summary.predicted_classes == 1 for m in folds) for folds in self.seeds):
            return False
        return self.error.hi + 1.96 * self.standard_error < self.constant_risk


def _inflation(sizes: Sequence[int] | np.ndarray) -> float:
    """Folds share training rows. This is Nadeau and Bengio's (2003) allowance in the variance."""
    return 1.0 if len(sizes) < 2 else 1 + len(sizes) / (len(sizes) - 1)


def paired_p_value(
    excess: np.ndarray, extra_variance: float = 0.0, sizes: Sequence[int] | np.ndarray = ()
) -> float:
    """Two-sided, for a positive mean of the differences at each point; 1 if it is not positive.

    Under cross-validation the points come fold by fold, in folds of these `sizes`.
    """
    mean = float(excess.mean())
    if mean <= 1e-12 or len(excess) < 2:
        return 1.0
    variance, among = excess.var(ddof=1) / len(excess), 0.0
    if len(sizes) > 1:  # a fold's rows share one model, so folds can differ more than rows explain
        folds = [part.mean() for part in np.split(excess, np.cumsum(sizes)[:-1])]
        among = max(0.0, np.var(folds, ddof=1) / len(folds) - variance)
    if not (total := (variance + among) * _inflation(sizes) + extra_variance):
        return 0.0
    # Satterthwaite's degrees of freedom: what the folds add is known from few values.
    freedom = (len(sizes) - 1) * (total / among / _inflation(sizes)) ** 2 if among else math.inf
    return 2 * float(stdtr(freedom, -mean / math.sqrt(total)))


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
        widths = [m.target.risk.hi - m.target.risk.lo for m in models]
        attack_only = bool(np.median(widths) > 0.1 * models[0].mean_gain)
        entrants = [_Entrant(one, attack_only) for one in contest]
        entrants.sort(key=lambda one: (not one.beats_constant, one.error.hi, one.error.lo))
        best = entrants[0]
        for rank, one in enumerate(entrants, 1):
            # Worse only if its lower end tops the leader's upper end, beyond both kinds of luck.
            luck = np.nansum([other.seed_std**2 / len(other.seeds) for other in (one, best)])
            p_value = paired_p_value(one.by_point.lo - best.by_point.hi, float(luck), one.sizes)
            # The leader was picked on these same points, so any pair might have been tested.
            p_value = min(1.0, p_value * max(1, math.comb(len(entrants), 2)))
            standing = "best" if one is best else "tied" if p_value >= LEVEL else "worse"
            unsure = len(entrants) > 1 and min(len(one.seeds), len(best.seeds)) < 2
            yield key(one.outcomes[0][0]) | {
                "rank": rank,
                "standing": standing if one.beats_constant else CONSTANT,
                **one.risk.mean().columns("error"),
                "seed_std": one.seed_std,
                "standard_error": one.standard_error,
                "p_value": p_value,
                **{name: one.mean(name) for name in ("clean_error", "balanced_error")},
                "majority_error": one.constant_risk,
                "basis": "attack only" if attack_only else "certified",
                "seeds": len(one.seeds),
                "caveat": ONE_SEED * unsure,
                "folds": len(one.sizes),
                "eval_rows": int(one.sizes.sum()),
            }
