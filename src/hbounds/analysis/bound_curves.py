"""What the results allow of every member of a set, and the frontier held against that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbounds.analysis.verdicts import Allowance, Case
from hbounds.core.errors import Unsound
from hbounds.core.interval import Interval
from hbounds.theory.bounds import Bound
from hbounds.theory.setting import Setting

_ERRORS = np.geomspace(1e-4, 10, 26)  # of the surrogate, at which the curves have a point


@dataclass(frozen=True)
class BoundCurves:
    """For one set, loss and γ, of which the `case` is any member."""

    case: Case
    setting: Setting
    results: Sequence[Bound]

    @property
    def unit(self) -> float:
        """Of the surrogate: a weighted loss grows with the target's gains."""
        return self.case.measured.mean_gain if self.setting.weighted else 1.0

    def _at(self, risks: np.ndarray, *standings: str) -> Iterator[tuple[Bound, np.ndarray]]:
        """Each result, and the most target risk that it allows at these surrogate risks."""
        measured = self.case.measured
        assert measured.surrogate
        for bound in self.results:
            applies = bound.transform and not bound.obstacle(self.setting)
            if applies and bound.standing(self.setting) in standings:
                allowance, least = Allowance.of(bound, self.setting, measured), measured.surrogate
                allowed = allowance(Interval.exact(risks), least.minimum, allowance.form.tolerance)
                yield bound, allowed.hi + measured.target.minimum.hi

    def curves(self) -> list[dict[str, Any]]:
        """The least bound of each kind on the target estimation error, from the best members."""
        target, surrogate = self.case.splits
        errors, least = _ERRORS * self.unit, dict[str, np.ndarray]()
        risks = surrogate.best_in_class_estimate + errors
        for bound, most in self._at(risks, "proved", "estimated", "conjectured"):
            least[bound.kind] = np.minimum(least.get(bound.kind, np.inf), most)
        columns = {"surrogate_estimation_error_estimate": errors}
        for kind, most in least.items():
            columns[f"{kind}_bound_estimate"] = most - target.best_in_class_estimate
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def frontier(self, fit: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The fit's rows of `frontier.csv`. A member above a proved bound raises `Unsound`."""
        target, surrogate = self.case.splits
        rows = []
        for found in fit.get("frontier", ()):
            risk, error = Interval(*found["surrogate"]), found["target"][0]
            level = max(self.unit * found["level"], risk.hi - surrogate.best_in_class.lo)
            risks = np.array([risk.hi, surrogate.best_in_class.hi + level])
            row = {"level": found["level"], "member_id": found["member_id"]}
            row |= {"surrogate_estimation_error": level, "target_risk_found": error}
            for bound, (own, most) in self._at(risks, "proved"):
                if error > own:
                    raise Unsound(
                        f"the frontier's member {found['member_id']} has a target risk of "
                        f"{error:.6g}, but {bound.source} allows it only {own:.6g}"
                    )
                if most < row.get("target_risk_bound", np.inf):
                    row |= {"target_risk_bound": most, "theorem": bound.source}
            for side, split, value in (
                ("target", target, error),
                ("surrogate", surrogate, risk.lo),
            ):
                estimate = max(0.0, value - split.best_in_class_estimate)
                row[f"{side}_estimation_error_estimate"] = estimate
            rows.append(row)
        return rows
