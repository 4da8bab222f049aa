"""From a search's points to a counterexample that has been rechecked, or to none."""

from dataclasses import replace

import numpy as np

from hbounds.calibration.claims import Claim, Inequality
from hbounds.calibration.curve import Point
from hbounds.calibration.recheck import measured, rechecked
from hbounds.calibration.rounding import roundings
from hbounds.calibration.search import BaseSearch

_KEPT = 0.95  # of the excess, by a witness in short numbers
_LEAST_TARGET = 1e-5
_MOST_UNSETTLED = 3


def refute(search: BaseSearch, claim: Claim) -> Point | None:
    """A counterexample to the claim. The search is extended and corrected on the way."""
    witness = confirmed(search, claim)
    if isinstance(claim, Inequality):
        for _ in range(2):
            if witness is None:
                search.add(_around_tightest(search, claim))
                witness = confirmed(search, claim)
    return witness and _shortened(search, claim, witness)


def _around_tightest(search: BaseSearch, claim: Inequality) -> list[float]:
    points = search.curve().points
    at = int(np.argmax([claim.tightness(point) for point in points]))
    t = [point.target_regret for point in points]
    left = t[at - 1] if at else max(t[0] / 10, _LEAST_TARGET)
    between = np.geomspace(left, t[min(at + 1, len(t) - 1)], 7)[:-1]
    return np.unique(between.round(9)).tolist()


def confirmed(search: BaseSearch, claim: Claim) -> Point | None:
    """The worst point that survives a recheck. Those that do not are put right."""
    points = search.points
    # A recheck may bring to rest a C* that the search left moving.
    excess = [claim.excess(replace(point, doubt=0.0)) for point in points]
    for index in sorted(range(len(points)), key=lambda i: -excess[i]):
        if not excess[index]:
            break
        if points[index].doubt and search.unsettled >= _MOST_UNSETTLED:
            continue
        point = rechecked(search.oracle, points[index])
        search.unsettled += bool(point.doubt)
        if claim.excess(point):
            return point
        points[index] = point
    return None


def _shortened(search: BaseSearch, claim: Claim, witness: Point) -> Point:
    oracle, needed = search.oracle, _KEPT * claim.excess(witness)
    # A witness at the very edge of a floor survives no rounding, but its neighbours may.
    near = sorted(search.curve().points, key=claim.excess, reverse=True)[:8]
    sources = [witness, *(point for point in near if claim.excess(point) >= needed)]
    for digits in range(1, 8):
        rounded = [x for source in sources for x in roundings(source, digits, oracle)]
        if not rounded:
            continue
        best = max(measured(oracle, rounded), key=claim.excess)
        if claim.excess(best) >= needed and claim.excess(best := rechecked(oracle, best)) >= needed:
            return best
    return witness
