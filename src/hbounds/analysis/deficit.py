"""How far each method is behind the best, by multiple comparisons with the best (Hsu, 1984).

The truly best method is unknown, so each limit of a method's deficit is the largest over its
rivals. The lower limits hold for all pairs at once. The upper one has to hold for a single rival,
the best, and so needs no such allowance.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from hbounds.analysis.measured_method import MeasuredMethod
from hbounds.analysis.paired_test import Differences
from hbounds.core.interval import Interval
from hbounds.evaluation.confidence import ConfidenceInterval
from hbounds.evaluation.sampling import Sample


@dataclass(frozen=True)
class Deficit:
    """How much more risk a method has on new data than the best of its rivals.

    The `interval` starts above 0 just where the `p_value` is below the level.
    """

    interval: ConfidenceInterval
    p_value: float


class _Comparisons:
    """The limits of one method's risk less another's, on `seeds` that all the `methods` have."""

    def __init__(
        self, methods: list[MeasuredMethod], seeds: frozenset[int], pairs: int, with_seeds: bool
    ) -> None:
        sample = methods[0].sample
        losses = np.array([[method.losses[seed] for seed in seeds] for method in methods])
        if not with_seeds:
            losses = losses.mean(axis=1, keepdims=True)
        ends = Interval(losses[:, :, 0], losses[:, :, 1])
        self._index = {method: index for index, method in enumerate(methods)}
        self._pairs = pairs
        self._differences = Differences.of(ends, sample.groups, sample.fold_sizes)
        self._lower = self._differences.lower_limits(sample.level, pairs)
        self._upper = _upper_limits(self._differences, sample)

    def lower(self, method: MeasuredMethod, rival: MeasuredMethod) -> float:
        return self._lower[self._index[method], self._index[rival]]

    def upper(self, method: MeasuredMethod, rival: MeasuredMethod) -> float:
        return self._upper[self._index[method], self._index[rival]]

    def p_value(self, method: MeasuredMethod, rival: MeasuredMethod) -> float:
        return self._differences.p_value(self._index[method], self._index[rival], self._pairs)


def deficits(
    methods: list[MeasuredMethod], with_seeds: bool = True
) -> dict[MeasuredMethod, Deficit]:
    """Two methods are compared on the seeds that they share.

    One that fails to beat a constant is no rival of one that does. It is set aside already, and its
    luck would blur the comparison of the others.
    """
    pairs = max(1, math.comb(len(methods), 2))
    useful = [method for method in methods if method.beats_constant]
    known: dict[tuple[frozenset[int], bool], _Comparisons] = {}
    found = {}
    for method in methods:
        field = useful if method.beats_constant else methods
        against = {}
        for rival in field:
            shared = frozenset(method.seeds.keys() & rival.seeds.keys())
            if rival is method or not shared:
                continue
            key = shared, method.beats_constant
            if key not in known:
                members = [one for one in field if shared <= one.seeds.keys()]
                known[key] = _Comparisons(members, shared, pairs, with_seeds)
            against[rival] = known[key]
        found[method] = _deficit(method, against, all_compared=len(against) == len(field) - 1)
    return found


def _deficit(
    method: MeasuredMethod, against: dict[MeasuredMethod, _Comparisons], all_compared: bool
) -> Deficit:
    high = max(1.0, method.sample.stake.max())  # the worst possible risk
    if all_compared:
        upper_limits = [within.upper(method, rival) for rival, within in against.items()]
        high = min(high, max([0.0, *upper_limits]))
    if not against:
        return Deficit(ConfidenceInterval(0.0, high), p_value=1.0)
    surest = max(against, key=lambda rival: against[rival].lower(method, rival))
    low = max(0.0, against[surest].lower(method, surest))
    return Deficit(ConfidenceInterval(low, high), against[surest].p_value(method, surest))


def _upper_limits(differences: Differences, sample: Sample) -> np.ndarray:
    """Widened as in `Sample.half_width`, since models may differ on rows that were not drawn."""
    quantile = NormalDist().inv_cdf(1 - sample.level / 2)
    unseen = quantile**2 * sample.stake.max() / (2 * sample.group_count)
    half_width = np.hypot(differences.half_width(sample.level), unseen) + unseen
    return (half_width - differences.mean).T
