"""R*, the least risk in a set, and the two parts into which it splits a model's regret:

    R(h) − E C*  =  (R(h) − R*)  +  (R* − E C*)
       regret     estimation error   minimizability gap

R* is known only as an interval. The risk of any member of the set is an upper end, and E C* and
whatever a fit has proved are lower ends.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from hbounds.core.interval import Interval
from hbounds.evaluation.results import Risk

# By how much the ends of R* may cross. A solver's dual bound is summed over many points, and a
# supplied C* may pass through float32.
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

    @classmethod
    def without_gap(cls, model: Risk) -> "Split":
        """In a set where R* is E C*."""
        return cls(
            best_in_class=model.minimum,
            estimation_error=model.regret,
            gap=Interval.exact(0.0),
            estimation_error_estimate=model.regret.lo,
            gap_estimate=0.0,
            best_in_class_estimate=model.minimum.hi,
        )


class BestInClass:
    """What is known of R* in one set on one distribution, for each loss and γ.

    A loss is any key. Every member of the set, whatever it was trained for, gives an upper end.
    R* does not fall as γ grows. So an upper end holds at every smaller γ, and a lower end at every
    larger one.
    """

    def __init__(self) -> None:
        self._least_risks: dict[Hashable, dict[float, Interval]] = defaultdict(dict)
        self._lower_ends: dict[Hashable, dict[float, float]] = defaultdict(dict)

    def add_member(self, loss: Hashable, gamma: float, risk: Interval) -> None:
        least = self._least_risks[loss].get(gamma, risk)
        self._least_risks[loss][gamma] = Interval(min(least.lo, risk.lo), min(least.hi, risk.hi))

    def add_lower_end(self, loss: Hashable, gamma: float, end: float) -> None:
        self._lower_ends[loss][gamma] = max(end, self._lower_ends[loss].get(gamma, end))

    def split(self, loss: Hashable, gamma: float, model: Risk, gapless: bool) -> Split:
        """Of one model's regret. In a `gapless` set R* is E C*."""
        if gapless:
            return Split.without_gap(model)
        members = [risk for at, risk in self._least_risks[loss].items() if at >= gamma]
        members.append(model.risk)
        lower_ends = [end for at, end in self._lower_ends[loss].items() if at <= gamma]
        lower_ends.append(model.minimum.lo)
        best = Interval(max(lower_ends), min(risk.hi for risk in members))
        best = best.checked("R*", _ROUNDING)

        # An attack that found less than R*'s lower end has missed something.
        estimate = max(best.lo, min(risk.lo for risk in members))
        return Split(
            best_in_class=best,
            estimation_error=(model.risk - best).non_negative(),
            gap=(best - model.minimum).non_negative(),
            estimation_error_estimate=_excess(model.risk.lo, estimate),
            gap_estimate=_excess(estimate, model.minimum.hi),
            best_in_class_estimate=estimate,
        )


def _excess(risk: float, baseline: float) -> float:
    """The positive part of risk − baseline, or NaN if either is unknown, and so infinite."""
    difference = risk - baseline
    return max(0.0, difference) if math.isfinite(difference) else math.nan
