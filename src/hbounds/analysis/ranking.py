"""Which method to use: a ranking by the target's risk, in which a difference must pass a test.

A method is `worse` only if its lower end is above some other method's upper end by the paired test,
and otherwise it is `tied`. The test allows for every pair. So if all methods are equally good, and
their seeds' luck is roughly normal, any is called worse with a chance of about the level or less.

A method is `no better than a constant` if for some seed it predicts one class, or if its confidence
interval reaches the best constant's risk. Sets of kind `all` are not ranked.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hbounds.analysis.deficit import Deficit, deficits
from hbounds.analysis.measured_method import MeasuredMethod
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
    behind_leader: float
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

    behind = deficits(measured)
    behind_on_rows_alone = deficits(measured, with_seeds=False)
    ordered = sorted(measured, key=lambda method: _order(method, behind[method]))
    leader = ordered[0]
    ranking = []
    for place, method in enumerate(ordered, start=1):
        standing = _standing(method, leader, behind[method])
        caveat = ""
        if len(methods) > 1 and len(method.seeds) < 2:
            caveat = ONE_SEED
        elif standing == "tied" and behind_on_rows_alone[method].interval.low > 0:
            caveat = FEW_SEEDS
        ranked = RankedMethod(
            method=method,
            index=measured.index(method),
            rank=place,
            standing=standing,
            behind_leader=_difference(method, leader),
            deficit=behind[method],
            caveat=caveat,
        )
        ranking.append(ranked)
    return ranking


def compare_leaders(rankings: Sequence[Sequence[RankedMethod]]) -> list[LeaderStanding]:
    """For the rankings of several sets on the same rows, allowing for all their methods."""
    methods = [ranked.method for ranking in rankings for ranked in ranking]
    leaders = [ranking[0].method for ranking in rankings]
    behind = deficits(methods)
    best = min(leaders, key=lambda leader: _order(leader, behind[leader]))
    standings = []
    for leader in leaders:
        standing = _standing(leader, best, behind[leader])
        standings.append(LeaderStanding(standing, leader.upper_limit(len(methods))))
    return standings


def _order(method: MeasuredMethod, deficit: Deficit) -> tuple[bool, bool, float, float]:
    """First those that beat a constant, then those that no other beats, then by the least error."""
    is_worse = method.beats_constant and deficit.interval.low > 0
    return not method.beats_constant, is_worse, method.error.hi, method.error.lo


def _difference(method: MeasuredMethod, leader: MeasuredMethod) -> float:
    """Of their upper ends, on the seeds that they share."""
    shared = method.seeds.keys() & leader.seeds.keys()
    differences = [np.mean(method.losses[seed][1] - leader.losses[seed][1]) for seed in shared]
    return float(np.mean(differences)) if shared else math.nan


def _standing(method: MeasuredMethod, leader: MeasuredMethod, deficit: Deficit) -> str:
    if not method.beats_constant:
        return NO_BETTER_THAN_CONSTANT
    if method is leader:
        return "best"
    return "worse" if deficit.interval.low > 0 else "tied"
