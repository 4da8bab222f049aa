"""What a counterexample can refute: a bound in either form, or consistency itself."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hbounds.theory.calibration.curve import LEAST_FLOOR, Point
from hbounds.theory.general import TOLERANCE, Function

# A C* that was only searched for may be too high, which would make the regret too low.
_NUMERICAL_MARGIN = 10 * TOLERANCE


@dataclass(frozen=True)
class Inequality:
    """That left ≤ right at every point, where `sides(t, r)` gives the two."""

    sides: Callable[[float, float], tuple[float, float]]

    @classmethod
    def gamma_form(cls, transform: Function) -> "Inequality":
        return cls(lambda t, r: (t, transform(r)))

    @classmethod
    def psi_form(cls, psi: Function) -> "Inequality":
        return cls(lambda t, r: (psi(t), r))

    def _sides_at(self, point: Point) -> tuple[float, float]:
        r = point.surrogate_regret
        slack = (TOLERANCE if point.certified else _NUMERICAL_MARGIN) * max(1, r)
        return self.sides(point.target_regret, r + slack)

    def excess(self, point: Point) -> float:
        """Positive where the point refutes the claim by more than rounding."""
        left, right = self._sides_at(point)
        return float(left - right) if left > right else 0.0

    def tightness(self, point: Point) -> float:
        """left / right, which passes 1 where the claim fails."""
        left, right = self._sides_at(point)
        return float(np.nan_to_num(left / max(right, 1e-300)))


@dataclass(frozen=True)
class Consistency:
    """That some Γ with Γ(0) = 0 bounds the target regret."""

    def excess(self, point: Point) -> float:
        free = point.surrogate_regret == 0 and point.target_regret >= LEAST_FLOOR
        return point.target_regret if free else 0.0


Claim = Inequality | Consistency
