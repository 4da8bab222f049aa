"""What a counterexample can refute: a bound in either form, or consistency itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hbounds.calibration.curve import LEAST_FLOOR, Point
from hbounds.core.interval import Interval
from hbounds.theory.general import TOLERANCE, Comparison, Function, GammaForm, PsiForm

_TABLE = 60_000  # values of r, each 0.1% above the last


@dataclass(frozen=True)
class Inequality:
    """That the `comparison` of the target and the surrogate regret holds at every point.

    `psi` gives, for target regrets, surrogate regrets at which the claim allows them.
    """

    comparison: Callable[[Interval, Interval], Comparison]
    psi: Function | None = None

    @classmethod
    def gamma_form(cls, transform: Function, epsilon: float = 0.0) -> "Inequality":
        return cls(GammaForm(transform, epsilon).conclusion, partial(_inverted, transform, epsilon))

    @classmethod
    def psi_form(cls, psi: Function) -> "Inequality":
        return cls(PsiForm(psi).premise, psi)

    def at(self, point: Point) -> Comparison:
        r = point.surrogate_regret
        # A C* that was only searched for may be too high, which would make the regret too low.
        doubt = TOLERANCE * ((1 if point.certified else 10) * max(1, r) - 1) + point.doubt
        return self.comparison(Interval.exact(point.target_regret), Interval(r, r + doubt))

    def excess(self, point: Point) -> float:
        """Positive where the point refutes the claim by more than rounding."""
        return self.at(point).excess

    def tightness(self, point: Point) -> float:
        """It passes 1 where the claim fails."""
        return min(self.at(point).tightness, 1e300)


def _inverted(transform: Function, epsilon: float, t: np.ndarray) -> np.ndarray:
    """From above, the least r from which on Γ + ε ≥ t; huge where there is none.

    A proof must not step over a dip in a user's Γ, so a fine table says how low it falls later.
    """
    table = np.geomspace(1e-12, 1e12, _TABLE)
    later = np.append(np.fmin.accumulate(transform(table[::-1]) + 0 * table)[::-1], np.inf)

    def allows(r: np.ndarray) -> np.ndarray:
        return np.minimum(transform(r), later[np.searchsorted(table, r)]) + epsilon >= t

    low, high = np.full_like(t, 1e-40), np.full_like(t, 1e40)
    for _ in range(60):
        middle = np.sqrt(low * high)
        enough = allows(middle)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.where(allows(0 * t), 0.0, high)


@dataclass(frozen=True)
class Consistency:
    """That some Γ with Γ(0) = 0 bounds the target regret."""

    def excess(self, point: Point) -> float:
        free = point.surrogate_regret == point.doubt == 0 and point.target_regret >= LEAST_FLOOR
        return point.target_regret if free else 0.0


Claim = Inequality | Consistency
