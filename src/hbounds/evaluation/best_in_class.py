"""R*, and the split of a regret into estimation error and minimizability gap."""

from collections.abc import Iterable
from dataclasses import dataclass

from hbounds.evaluation.measurement import Risk
from hbounds.interval import Interval


@dataclass(frozen=True)
class Split:
    best_in_class: Interval
    estimation_error: Interval
    gap: Interval


def split(own: Risk, members: Iterable[float], dual: float | None, gapless: bool) -> Split:
    """From upper ends of other members' risks and, if there is one, a dual bound."""
    if gapless:
        return Split(own.minimum, own.regret, Interval.exact(0.0))
    upper = min(own.risk.hi, *members)
    lower = own.minimum.lo if dual is None else max(own.minimum.lo, dual)
    best = Interval(min(lower, upper), upper)  # the ends can cross by rounding alone
    return Split(best, (own.risk - best).non_negative(), (best - own.minimum).non_negative())
