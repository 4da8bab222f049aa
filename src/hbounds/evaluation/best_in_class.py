"""R*, and the split of a regret into estimation error and minimizability gap."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from hbounds.evaluation.measurement import Risk
from hbounds.interval import Interval

# A solver's dual bound is summed over many points, and a supplied C* may pass through float32.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Split:
    best_in_class: Interval
    estimation_error: Interval
    gap: Interval


class BestInClass:
    """What is known of R* in one set on one distribution, for each loss and γ.

    A loss is any key. Every member of the set, whatever it was trained for, gives an upper end.
    """

    def __init__(self) -> None:
        self._upper: dict[tuple[Hashable, float], float] = {}
        self._lower: dict[Hashable, dict[float, float]] = defaultdict(dict)

    def add_member(self, loss: Hashable, gamma: float, risk: float) -> None:
        self._upper[loss, gamma] = min(risk, self._upper.get((loss, gamma), risk))

    def add_lower_end(self, loss: Hashable, gamma: float, end: float) -> None:
        self._lower[loss][gamma] = max(end, self._lower[loss].get(gamma, end))

    def split(self, loss: Hashable, gamma: float, own: Risk, gapless: bool) -> Split:
        """Of one member's regret. In a `gapless` set R* is E C*."""
        if gapless:
            return Split(own.minimum, own.regret, Interval.exact(0.0))
        # R* does not fall as γ grows.
        proved = (end for other, end in self._lower[loss].items() if other <= gamma)
        upper = min(own.risk.hi, self._upper.get((loss, gamma), own.risk.hi))
        best = Interval(max([own.minimum.lo, *proved]), upper).checked("R*", _ROUNDING)
        return Split(best, (own.risk - best).non_negative(), (best - own.minimum).non_negative())
