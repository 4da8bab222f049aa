"""What a best-in-class fit found for one loss, set and γ. It holds NumPy values alone."""

import math
from dataclasses import dataclass, field, replace

from hbounds.core.interval import Interval
from hbounds.theory.envelope import Envelope

NO_MEMBER = Interval.exact(math.inf)


@dataclass(frozen=True)
class LeastRisk:
    """What was found of R*, for the target or for the surrogate, on the evaluation rows.

    - `best_member`: the least risk among the members that were tried. Its lower end is what
      attacks found. Its upper end is certified, and so is an upper end of R*.
    - `dual_bound` and `meeting_bound`: lower ends of R*, by duality and from the points at which
      perturbation sets meet. Each is None where it does not apply.

    The population's R* is estimated from each evaluation row's loss, [n], under:

    - `fitted`: the member that was fitted to those very rows;
    - `reference`: the member that was fitted to the training rows;
    - `searched`: the member that a search for the least target risk found on the training rows.

    `search_lead` is how much lower that search's target risk is than a fitted member's.
    """

    best_member: Interval = NO_MEMBER
    dual_bound: float | None = None
    meeting_bound: float | None = None
    fitted: Interval | None = None
    reference: Interval | None = None
    searched: Interval | None = None
    search_lead: float = 0.0

    def with_member(self, risk: Interval) -> "LeastRisk":
        """With one more member tried."""
        lowest = Interval(min(self.best_member.lo, risk.lo), min(self.best_member.hi, risk.hi))
        return replace(self, best_member=lowest)


@dataclass(frozen=True)
class FrontierPoint:
    """The worst member found whose surrogate estimation error is about `level`, with its risks."""

    level: float
    member_id: str
    target: Interval
    surrogate: Interval


@dataclass(frozen=True)
class BestInClassFit:
    """`training_rows` is what the reference was fitted to, and `separates` says that some member
    gives every label a positive margin. The `set_bound` takes any member's surrogate risk to an
    upper end of its target risk.

    `interpolates` is set only where a stored fit lacks the rows from which that is worked out.
    """

    target: LeastRisk = field(default_factory=LeastRisk)
    surrogate: LeastRisk = field(default_factory=LeastRisk)
    training_rows: int = 0
    separates: bool = False
    set_bound: Envelope | None = None
    frontier: tuple[FrontierPoint, ...] = ()
    interpolates: bool | None = None


@dataclass(frozen=True)
class FailedFit:
    """Two ends crossed during the fit, so that none of its numbers can be trusted."""

    reason: str
