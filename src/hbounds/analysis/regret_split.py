"""R*, and the split of a regret into estimation error and minimizability gap."""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from hbounds.core.interval import Interval
from hbounds.evaluation.results import Risk

# A solver's dual bound is summed over many points, and a supplied C* may pass through float32.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Split:
    """The estimates take what attacks found for the risks, and the best member found for R*."""

    best_in_class: Interval
    estimation_error: Interval
    gap: Interval
    estimation_error_estimate: float
    gap_estimate: float
    best_in_class_estimate: float

    def columns(self, side: str) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for name, value in vars(self).items():
            key = f"{side}_{name}"
            row |= value.columns(key) if isinstance(value, Interval) else {key: value}
        return row


class BestInClass:
    """What is known of R* in one set on one distribution, for each loss and γ.

    A loss is any key. Every member of the set, whatever it was trained for, gives an upper end.
    R* does not fall as γ grows, so an end at one γ serves the others on its side.
    """

    def __init__(self) -> None:
        self._least: dict[Hashable, dict[float, Interval]] = defaultdict(dict)
        self._lower: dict[Hashable, dict[float, float]] = defaultdict(dict)

    def add_member(self, loss: Hashable, gamma: float, risk: Interval) -> None:
        known = self._least[loss].get(gamma, risk)
        self._least[loss][gamma] = Interval(min(known.lo, risk.lo), min(known.hi, risk.hi))

    def add_lower_end(self, loss: Hashable, gamma: float, end: float) -> None:
        self._lower[loss][gamma] = max(end, self._lower[loss].get(gamma, end))

    def split(self, loss: Hashable, gamma: float, own: Risk, gapless: bool) -> Split:
        """Of one member's regret. In a `gapless` set R* is E C*."""
        if gapless:
            estimates = own.regret.lo, 0.0, own.minimum.hi
            return Split(own.minimum, own.regret, Interval.exact(0.0), *estimates)
        members = [own.risk, *(risk for other, risk in self._least[loss].items() if other >= gamma)]
        proved = (end for other, end in self._lower[loss].items() if other <= gamma)
        best = Interval(max([own.minimum.lo, *proved]), min(risk.hi for risk in members))
        best = best.checked("R*", _ROUNDING)
        # An attack that found less than R*'s lower end has missed something.
        found = max(best.lo, min(risk.lo for risk in members))
        parts = (own.risk.lo - found, found - own.minimum.hi)
        error, gap = (max(0.0, value) if math.isfinite(value) else math.nan for value in parts)
        intervals = (own.risk - best).non_negative(), (best - own.minimum).non_negative()
        return Split(best, *intervals, error, gap, found)
