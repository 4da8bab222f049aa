"""Which loss to use: a ranking by error, in which a difference must pass a paired test."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from hbounds.evaluation.measurement import Measurement
from hbounds.interval import Interval
from hbounds.reporting.collect import Outcome
from hbounds.reporting.rows import METHOD, SETUP, Row, key

LEVEL = 0.05
COLUMNS = [
    *(*SETUP, "loss", "rank", "standing", "error_lo", "error_hi", "seed_std", "standard_error"),
    *(
        "p_value",
        "clean_error",
        "balanced_error",
        "majority_error",
        "basis",
        "seeds",
        "caveat",
        *METHOD[1:],
    ),
]
CONSTANT = "no better than a constant"
ONE_SEED = "with one seed, the ranking cannot tell a loss from training luck; add seeds"


@dataclass(frozen=True)
class _Entrant:
    """One loss's seeds. Without a certificate, the attack's error stands for both ends."""

    outcome: Outcome
    seeds: list[Measurement]
    attack_only: bool

    def _ends(self, intervals: list[Interval]) -> Interval:
        lo, hi = (np.mean(ends, axis=0) for ends in zip(*intervals, strict=True))
        return Interval(lo, lo if self.attack_only else hi)

    @property
    def error(self) -> Interval:
        return self._ends([seed.target.risk for seed in self.seeds])

    @property
    def by_point(self) -> Interval:
        return self._ends([seed.target.conditional_regret for seed in self.seeds])

    @property
    def seed_std(self) -> float:
        errors = [seed.target.risk.lo for seed in self.seeds]
        return float(np.std(errors, ddof=1)) if len(errors) > 1 else math.nan

    def mean(self, name: str) -> float:
        return float(np.mean([getattr(seed.summary, name) for seed in self.seeds]))

    @property
    def beats_constant(self) -> bool:
        if any(seed.summary.predicted_classes == 1 for seed in self.seeds):
            return False
        return (
            self.error.hi + 1.96 * self.mean("standard_error") < self.outcome.data["majority_error"]
        )


def paired_p_value(excess: np.ndarray, extra_variance: float = 0.0) -> float:
    """Two-sided, for a positive mean of the differences at each point; 1 if it is not positive."""
    mean = float(excess.mean())
    if mean <= 1e-12 or len(excess) < 2:
        return 1.0
    spread = math.sqrt(excess.var(ddof=1) / len(excess) + extra_variance)
    return 2 * NormalDist().cdf(-mean / spread) if spread else 0.0


def ranking_rows(outcomes: list[Outcome]) -> Iterator[Row]:
    """For the cells of one dataset and hypothesis set."""
    contests: dict[tuple, dict[tuple, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        # A table's error is on the very points that it was trained on.
        if outcome.measured and not outcome.cell.given and not outcome.cell.set.tabular:
            row = key(outcome)
            contests[tuple(row[name] for name in SETUP)][
                tuple(row[name] for name in METHOD)
            ].append(outcome)
    for setup, by_loss in contests.items():
        seeds = {loss: [o.measured for o in group if o.measured] for loss, group in by_loss.items()}
        widths = [m.target.risk.hi - m.target.risk.lo for group in seeds.values() for m in group]
        attack_only = bool(np.median(widths) > 0.1)
        entrants = [_Entrant(by_loss[loss][0], seeds[loss], attack_only) for loss in seeds]
        entrants.sort(key=lambda one: (not one.beats_constant, one.error.hi, one.error.lo))
        best = entrants[0]
        for rank, one in enumerate(entrants, 1):
            # Worse only if its lower end tops the leader's upper end, beyond both kinds of luck.
            luck = np.nansum([other.seed_std**2 / len(other.seeds) for other in (one, best)])
            p_value = paired_p_value(one.by_point.lo - best.by_point.hi, float(luck))
            # The leader was picked on these same points, so any pair might have been tested.
            p_value = min(1.0, p_value * max(1, math.comb(len(entrants), 2)))
            standing = "best" if one is best else "tied" if p_value >= LEVEL else "worse"
            yield dict(zip(SETUP, setup, strict=True)) | {
                **{name: key(one.outcome)[name] for name in METHOD},
                "rank": rank,
                "standing": standing if one.beats_constant else CONSTANT,
                "error_lo": float(one.error.lo),
                "error_hi": float(np.mean([seed.target.risk.hi for seed in one.seeds])),
                "seed_std": one.seed_std,
                "p_value": p_value,
                **{
                    name: one.mean(name)
                    for name in ("standard_error", "clean_error", "balanced_error")
                },
                "majority_error": one.outcome.data["majority_error"],
                "basis": "attack only" if attack_only else "certified",
                "seeds": len(one.seeds),
                "caveat": ONE_SEED
                * (len(entrants) > 1 and min(len(one.seeds), len(best.seeds)) < 2),
            }
