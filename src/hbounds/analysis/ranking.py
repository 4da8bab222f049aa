"""Which method to use: a ranking by the target's risk, in which a difference must pass a test.

Methods are ordered by the upper end of their mean risk. One is `worse` only if its lower end is
above some other method's upper end by the paired test, and otherwise it is `tied`. The test allows
for every pair of methods, so equally good ones are all tied with a chance of the `confidence`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hbounds.analysis.measured_method import MeasuredMethod
from hbounds.analysis.paired_test import Differences
from hbounds.core.interval import Interval
from hbounds.evaluation.confidence import ConfidenceInterval
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.sampling import Sample

NO_BETTER_THAN_CONSTANT = "no better than a constant"
ONE_SEED = "with one seed, the ranking cannot tell a loss from training luck; add seeds"
FEW_SEEDS = "some losses are tied only because their seeds may have been lucky; add seeds"


@dataclass(frozen=True)
class Deficit:
    """How much more risk a method has than the best one: as found, and in the population.

    The `interval` starts above 0 just where the `p_value` is below the level.
    """

    value: float
    interval: ConfidenceInterval
    p_value: float


@dataclass(frozen=True)
class RankedMethod:
    """`index` is its place among the methods as they were given, and `rank` counts from 1."""

    method: MeasuredMethod
    index: int
    rank: int
    standing: str
    deficit: Deficit
    caveat: str


@dataclass(frozen=True)
class LeaderStanding:
    """One set's leader against the best of all sets, with an upper limit for its true risk."""

    standing: str
    upper_limit: float


def rank(methods: Sequence[Mapping[int, list[Measurement]]], sample: Sample) -> list[RankedMethod]:
    """Best first. `methods[m][s][k]` is method m's model for seed s and fold k.

    If most models lack a useful certificate, all are ranked by the attack's error.
    """
    models = [model for seeds in methods for folds in seeds.values() for model in folds]
    uncertified = [model for model in models if model.attack_only]
    attack_only = len(uncertified) > len(models) / 2
    measured = [MeasuredMethod(seeds, sample, attack_only, len(methods)) for seeds in methods]

    order = sorted(range(len(measured)), key=lambda index: _order(measured[index]))
    leader = measured[order[0]]
    behind = _deficits(measured)
    behind_on_rows_alone = _deficits(measured, with_seeds=False)
    ranking = []
    for place, index in enumerate(order, start=1):
        method = measured[index]
        standing = _standing(method, leader, behind[method])
        caveat = ""
        if len(methods) > 1 and len(method.seeds) < 2:
            caveat = ONE_SEED
        elif standing == "tied" and behind_on_rows_alone[method].interval.low > 0:
            caveat = FEW_SEEDS
        ranking.append(RankedMethod(method, index, place, standing, behind[method], caveat))
    return ranking


def compare_leaders(rankings: Sequence[Sequence[RankedMethod]]) -> list[LeaderStanding]:
    """For the rankings of several sets on the same rows, allowing for all their methods."""
    methods = [ranked.method for ranking in rankings for ranked in ranking]
    leaders = [ranking[0].method for ranking in rankings]
    best = min(leaders, key=_order)
    behind = _deficits(methods)
    standings = []
    for leader in leaders:
        standing = _standing(leader, best, behind[leader])
        standings.append(LeaderStanding(standing, leader.upper_limit(len(methods))))
    return standings


def lower_limits(differences: Differences, level: float, pairs: int) -> np.ndarray:
    """[i, j] is the least by which method i is behind method j. They hold for all pairs at once."""
    limits = differences.mean - differences.half_width(level, pairs)
    np.fill_diagonal(limits, -math.inf)  # a method is not its own rival
    return limits


def _behind_the_best(differences: Differences, level: float, pairs: int) -> list[Deficit]:
    """Each method's deficit, by multiple comparisons with the best (Hsu, 1984).

    The truly best method is unknown, so each limit is the largest over all rivals. The upper limit
    has to hold for that one rival alone, and so makes no allowance for the `pairs`.
    """
    upper_limits = (differences.half_width(level) - differences.mean).T
    np.fill_diagonal(upper_limits, 0.0)
    # The methods' upper ends, less a constant.
    risks = -differences.mean[0]

    found = []
    for method, limits in enumerate(lower_limits(differences, level, pairs)):
        rival = int(limits.argmax())
        interval = ConfidenceInterval(max(0.0, limits[rival]), upper_limits[method].max())
        p_value = differences.p_value(method, rival, pairs)
        found.append(Deficit(float(risks[method] - risks.min()), interval, p_value))
    return found


def _deficits(
    methods: list[MeasuredMethod], with_seeds: bool = True
) -> dict[MeasuredMethod, Deficit]:
    """Of each method, among its rivals."""
    sample = methods[0].sample
    pairs = max(1, math.comb(len(methods), 2))
    found: dict[MeasuredMethod, Deficit] = {}
    for method in methods:
        if method in found:
            continue
        rivals = [rival for rival in methods if _is_rival(rival, method)]
        losses = np.array([[rival.losses[seed] for seed in method.seeds] for rival in rivals])
        if not with_seeds:
            losses = losses.mean(axis=1, keepdims=True)
        ends = Interval(losses[:, :, 0], losses[:, :, 1])
        differences = Differences.of(ends, sample.groups, sample.fold_sizes)
        deficits = _behind_the_best(differences, sample.level, pairs)
        for rival, deficit in zip(rivals, deficits, strict=True):
            if _is_rival(method, rival):  # then both have the same rivals
                found[rival] = deficit
    return found


def _is_rival(rival: MeasuredMethod, method: MeasuredMethod) -> bool:
    """A method is compared on its own seeds, with those that have them all.

    One that is no better than a constant is no rival of one that is. It is set aside already, and
    its luck would blur the comparison of the others.
    """
    has_the_seeds = rival.seeds.keys() >= method.seeds.keys()
    return has_the_seeds and (rival.beats_constant or not method.beats_constant)


def _order(method: MeasuredMethod) -> tuple[bool, float, float]:
    """Those that beat a constant come first, and among them the least error."""
    return not method.beats_constant, method.error.hi, method.error.lo


def _standing(method: MeasuredMethod, leader: MeasuredMethod, deficit: Deficit) -> str:
    if not method.beats_constant:
        return NO_BETTER_THAN_CONSTANT
    if method is leader:
        return "best"
    return "worse" if deficit.interval.low > 0 else "tied"
