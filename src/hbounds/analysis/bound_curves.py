"""What the results allow of every member of a set, and the frontier held against that.

A bound curve takes a surrogate estimation error to the most target estimation error that a result
allows there. The frontier is the worst members that a search found at such errors. So the frontier
lies below every proved curve, and the truth lies between the two.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hbounds.analysis.judged_model import JudgedModel, RegretBound
from hbounds.best_in_class.results import FrontierPoint
from hbounds.core.errors import Unsound
from hbounds.core.interval import Interval
from hbounds.theory.bounds import Bound
from hbounds.theory.setting import Setting

# The surrogate estimation errors at which the curves have a point: five to a decade.
_SURROGATE_ERRORS = np.geomspace(1e-4, 10, 26)


@dataclass(frozen=True)
class BoundCurvePoint:
    """The least bound on the target estimation error, by `Bound.kind`. All are estimates."""

    surrogate_error: float
    least_bounds: dict[str, float]


@dataclass(frozen=True)
class JudgedFrontierPoint:
    """A member of the frontier, whose surrogate estimation error is at most `surrogate_error`.

    By the `theorem`, no member within that error has a target risk above `target_risk_bound`. Both
    are None if no proved result applies.
    """

    found: FrontierPoint
    surrogate_error: float
    target_risk_bound: float | None
    theorem: str | None
    target_error_estimate: float
    surrogate_error_estimate: float


@dataclass(frozen=True)
class BoundCurves:
    """For one set, loss and γ. The `model` is any member, and only gives E C* and R*."""

    model: JudgedModel
    setting: Setting
    results: Sequence[Bound]

    def points(self) -> list[BoundCurvePoint]:
        """The curves, with errors counted from the best members that were found."""
        errors = _SURROGATE_ERRORS * self._surrogate_scale
        risks = self.model.surrogate_split.best_in_class_estimate + errors
        best_target_risk = self.model.target_split.best_in_class_estimate

        curves: dict[str, np.ndarray] = {}
        for bound in self._applicable("proved", "estimated", "conjectured"):
            curve = self._allowed_target_risk(bound, risks) - best_target_risk
            curves[bound.kind] = np.minimum(curves.get(bound.kind, np.inf), curve)
        return [
            BoundCurvePoint(error, {kind: curve[index] for kind, curve in curves.items()})
            for index, error in enumerate(errors)
        ]

    def judge(self, point: FrontierPoint) -> JudgedFrontierPoint:
        """Hold a member of the frontier against the proved bounds. Above one it is `Unsound`."""
        target = self.model.target_split
        surrogate = self.model.surrogate_split
        # Where R*'s interval is wide, the member's error may be above the level that was asked for.
        certain_error = point.surrogate.hi - surrogate.best_in_class.lo
        error = max(self._surrogate_scale * point.level, certain_error)
        risks = np.array([point.surrogate.hi, surrogate.best_in_class.hi + error])

        least_bound = np.inf
        theorem = None
        for bound in self._applicable("proved"):
            for_member, within_error = self._allowed_target_risk(bound, risks)
            if point.target.lo > for_member:
                raise Unsound(
                    f"the frontier's member {point.member_id} has a target risk of "
                    f"{point.target.lo:.6g}, but {bound.source} allows it only {for_member:.6g}"
                )
            if within_error < least_bound:
                least_bound = within_error
                theorem = bound.source
        return JudgedFrontierPoint(
            found=point,
            surrogate_error=error,
            target_risk_bound=least_bound if theorem else None,
            theorem=theorem,
            target_error_estimate=max(0.0, point.target.lo - target.best_in_class_estimate),
            surrogate_error_estimate=max(
                0.0, point.surrogate.lo - surrogate.best_in_class_estimate
            ),
        )

    @property
    def _surrogate_scale(self) -> float:
        """A weighted loss grows with the target's gains."""
        return self.model.measured.mean_gain if self.setting.weighted else 1.0

    def _applicable(self, *standings: str) -> Iterator[Bound]:
        for bound in self.results:
            applies = bound.transform and not bound.obstacle(self.setting)
            if applies and bound.standing(self.setting) in standings:
                yield bound

    def _allowed_target_risk(self, bound: Bound, surrogate_risks: np.ndarray) -> np.ndarray:
        """The target's E C* + Γ(surrogate risk − the surrogate's E C*), rounded upwards."""
        regret_bound = RegretBound.of(bound, self.setting, self.model.measured)
        allowed = regret_bound.at(
            Interval.exact(surrogate_risks),
            self.model.surrogate.minimum,
            slack=regret_bound.form.tolerance,
        )
        return allowed.hi + self.model.target.minimum.hi
