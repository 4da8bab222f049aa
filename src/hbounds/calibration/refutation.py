"""From the points of a search to a counterexample that has been rechecked, or to none."""

from dataclasses import dataclass, replace

import numpy as np

from hbounds.calibration.claims import Claim, Inequality
from hbounds.calibration.curve import Point
from hbounds.calibration.recheck import rechecked, remeasured
from hbounds.calibration.rounding import roundings
from hbounds.calibration.search import TARGET_DECIMALS, CurveSearch


@dataclass(frozen=True)
class RefutationOptions:
    """Where no reason is given, the value was found by trial."""

    # A bound may fail only between two values of t, or below the first. So the search gets so many
    # rounds, each of so many new values, around the point where the bound is tightest.
    rounds: int = 2
    new_target_regrets: int = 6
    # Below the first t, a round goes down by this factor,
    downward_factor: float = 10.0
    # but not below this, where r = t² is already under the judge's tolerance.
    least_target_regret: float = 1e-5
    # A recheck is slow. After so many have left a point's doubt, doubtful points get no more.
    most_doubtful_rechecks: int = 3
    # A witness in short numbers must keep this share of the exact one's excess,
    kept_excess: float = 0.95
    # and have at most so many decimals.
    most_decimals: int = 7
    # A witness at the edge of a floor survives no rounding, so the next worst points are tried too.
    rounded_points: int = 8


_OPTIONS = RefutationOptions()


def refute(search: CurveSearch, claim: Claim) -> Point | None:
    """A counterexample to the claim, in short numbers if possible, or None.

    The search is extended and corrected on the way.
    """
    witness = confirmed(search, claim)
    if isinstance(claim, Inequality):
        for _ in range(_OPTIONS.rounds):
            if witness is not None:
                break
            search.add(_around_tightest(search, claim))
            witness = confirmed(search, claim)
    if witness is None:
        return None
    return _in_short_numbers(search, claim, witness)


def confirmed(search: CurveSearch, claim: Claim) -> Point | None:
    """The worst point that still refutes the claim after a recheck, or None.

    A point that fails its recheck is replaced in the search by its corrected form.
    """
    # A doubtful point counts as a suspect, since a recheck may remove its doubt.
    excess = [claim.excess(replace(point, doubt=0.0)) for point in search.points]
    suspects = [index for index, amount in enumerate(excess) if amount > 0]
    for index in sorted(suspects, key=lambda index: -excess[index]):
        point = search.points[index]
        if point.doubt and search.doubtful_rechecks >= _OPTIONS.most_doubtful_rechecks:
            continue
        point = rechecked(search.oracle, point)
        if point.doubt:
            search.doubtful_rechecks += 1
        if claim.excess(point) > 0:
            return point
        search.points[index] = point
    return None


def _around_tightest(search: CurveSearch, claim: Inequality) -> list[float]:
    """Values of t between the two neighbours of the point where the bound is tightest."""
    points = search.curve().points
    t = [point.target_regret for point in points]
    tightest = int(np.argmax([claim.tightness(point) for point in points]))
    if tightest > 0:
        left = t[tightest - 1]
    else:
        left = max(t[0] / _OPTIONS.downward_factor, _OPTIONS.least_target_regret)
    right = t[min(tightest + 1, len(t) - 1)]
    between = np.geomspace(left, right, _OPTIONS.new_target_regrets + 1)[:-1]
    return np.unique(between.round(TARGET_DECIMALS)).tolist()


def _in_short_numbers(search: CurveSearch, claim: Claim, witness: Point) -> Point:
    """A witness with the fewest decimals that keeps most of this one's excess, or else this one."""
    oracle = search.oracle
    needed = _OPTIONS.kept_excess * claim.excess(witness)
    worst = sorted(search.curve().points, key=claim.excess, reverse=True)[: _OPTIONS.rounded_points]
    originals = [witness, *(point for point in worst if claim.excess(point) >= needed)]

    for decimals in range(1, _OPTIONS.most_decimals + 1):
        rounded = [new for point in originals for new in roundings(point, decimals, oracle)]
        if not rounded:
            continue
        best = max(remeasured(oracle, rounded), key=claim.excess)
        if claim.excess(best) < needed:
            continue
        best = rechecked(oracle, best)
        if claim.excess(best) >= needed:
            return best
    return witness
