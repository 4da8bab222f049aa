"""Rewrite a counterexample in short numbers, so that a reader can check it by hand.

Rounding must keep p a distribution, and the scores in their box, with their sum and their decision.
Whether the result still refutes the claim is for the caller to measure.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.curve import Point
from hbounds.calibration.regret import RegretOracle
from hbounds.targets.base import Target

_SUM_ROUNDING = 1e-12


def roundings(point: Point, decimals: int, oracle: RegretOracle) -> Iterator[Point]:
    """Up to two feasible points near `point`, with so many decimals. Their regrets are stale."""
    p = _rounded_distribution(np.array(point.p), decimals, oracle.target)
    if p is None:
        return
    exact = np.array(point.scores)
    taken = _is_taken(exact, oracle.target)
    shifts = [0.0]
    if math.isinf(oracle.box) and not oracle.loss.zero_sum:
        # Most losses ignore a common shift, so the predicted score may as well be 0.
        shifts.insert(0, exact[taken].min())
    for shift in shifts:
        scores = _rounded_scores(exact - shift, taken, decimals, oracle)
        if scores is not None:
            yield replace(point, p=_as_tuple(p), scores=_as_tuple(scores))


def _rounded_distribution(exact: Array, decimals: int, target: Target) -> Array | None:
    """The likeliest label makes up the sum to 1. None if that would leave it negative."""
    p = exact.round(decimals)
    likeliest = target.labels(exact).argmax()
    p[likeliest] = round(p[likeliest] + 1 - target.labels(p).sum(), decimals)
    return p if p[likeliest] >= 0 else None


def _rounded_scores(
    exact: Array, taken: Array, decimals: int, oracle: RegretOracle
) -> Array | None:
    """Rounded scores that are meant to take the actions marked in `taken`. None if infeasible."""
    scores = exact.round(decimals).clip(-oracle.box, oracle.box)
    if (_is_taken(scores, oracle.target) != taken).any():
        # Rounding made a tie that the decision loses, so its rivals step down.
        rivals = (scores == scores[taken].min()) & ~taken
        scores[rivals] = (scores[rivals] - 10.0**-decimals).round(decimals)
    if oracle.loss.zero_sum:
        lowest = scores.argmin()
        scores[lowest] = round(scores[lowest] - scores.sum(), decimals)
        if abs(scores.sum()) >= _SUM_ROUNDING:
            return None
    return scores if np.abs(scores).max() <= oracle.box else None


def _is_taken(scores: Array, target: Target) -> Array:
    """For each action, whether these scores [c] take it."""
    decision = target.decide(scores).numpy()
    return np.isin(np.arange(len(scores)), decision)


def _as_tuple(values: Array) -> tuple[float, ...]:
    return tuple((values + 0.0).tolist())  # adding 0 turns −0 into 0
