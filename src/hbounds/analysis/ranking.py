"""Which method to use: a ranking by the target's risk, in which a difference must pass a test.

Methods are ordered by the upper end of their mean risk. One is `worse` than the leader only if its
lower end is above the leader's upper end by the paired test, and otherwise it is `tied`. The leader
is picked on the same rows as it is tested on, so the test allows for every pair of methods.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hbounds.analysis.measured_method import MeasuredMethod
from hbounds.analysis.paired_test import paired_p_value
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.sampling import Sample

NO_BETTER_THAN_CONSTANT = "no better than a constant"
ONE_SEED = "with one seed, the ranking cannot tell a loss from training luck; add seeds"
FEW_SEEDS = "some losses are tied only because their seeds may have been lucky; add seeds"


@dataclass(frozen=True)
class RankedMethod:
    """`index` is its place among the methods as they were given, and `rank` counts from 1."""

    method: MeasuredMethod
    index: int
    rank: int
    standing: str
    p_value: float
    caveat: str


@dataclass(frozen=True)
class LeaderStanding:
    """One set's leader against the best of all sets, with an upper limit for its true risk."""

    standing: str
    upper_limit: float


def rank(methods: Sequence[list[list[Measurement]]], sample: Sample) -> list[RankedMethod]:
    """Best first. `methods[m][s][k]` is method m's model for seed s and fold k.

    If most models lack a useful certificate, all are ranked by the attack's error.
    """
    models = [model for seeds in methods for folds in seeds for model in folds]
    uncertified = [model for model in models if model.attack_only]
    attack_only = len(uncertified) > len(models) / 2
    measured = [MeasuredMethod(seeds, sample, attack_only, len(methods)) for seeds in methods]

    order = sorted(range(len(measured)), key=lambda index: _order(measured[index]))
    leader = measured[order[0]]
    ranking = []
    for place, index in enumerate(order, start=1):
        method = measured[index]
        p_value = _p_value(method, leader, len(methods))
        standing = _standing(method, leader, p_value)
        caveat = _caveat(method, leader, p_value)
        ranking.append(RankedMethod(method, index, place, standing, p_value, caveat))
    return ranking


def compare_leaders(rankings: Sequence[Sequence[RankedMethod]]) -> list[LeaderStanding]:
    """For the rankings of several sets on the same rows, allowing for all their methods."""
    leaders = [ranking[0].method for ranking in rankings]
    best = min(leaders, key=_order)
    method_count = sum(len(ranking) for ranking in rankings)
    standings = []
    for leader in leaders:
        standing = _standing(leader, best, _p_value(leader, best, method_count))
        standings.append(LeaderStanding(standing, leader.upper_limit(method_count)))
    return standings


def _order(method: MeasuredMethod) -> tuple[bool, float, float]:
    """Those that beat a constant come first, and among them the least error."""
    return not method.beats_constant, method.error.hi, method.error.lo


def _p_value(
    method: MeasuredMethod, leader: MeasuredMethod, method_count: int, with_seeds: bool = True
) -> float:
    """Of the method's lower end being this far above the leader's upper end by luck."""
    return paired_p_value(
        differences=method.by_row.lo - leader.by_row.hi,
        seed_errors=[method.seed_risks.lo, leader.seed_risks.lo] if with_seeds else [],
        fold_sizes=method.sample.fold_sizes,
        groups=method.sample.groups,
        pairs=max(1, math.comb(method_count, 2)),
    )


def _standing(method: MeasuredMethod, leader: MeasuredMethod, p_value: float) -> str:
    if not method.beats_constant:
        return NO_BETTER_THAN_CONSTANT
    if method is leader:
        return "best"
    return "tied" if p_value >= method.sample.level else "worse"


def _caveat(method: MeasuredMethod, leader: MeasuredMethod, p_value: float) -> str:
    """Says so where more seeds are what the comparison lacks."""
    if method.method_count > 1 and min(len(method.seeds), len(leader.seeds)) < 2:
        return ONE_SEED
    level = method.sample.level
    if p_value < level:
        return ""
    on_rows_alone = _p_value(method, leader, method.method_count, with_seeds=False)
    return FEW_SEEDS if on_rows_alone < level else ""
