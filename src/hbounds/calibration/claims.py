"""What a counterexample can refute: a bound in either form, or consistency itself.

Each claim has an `excess`, which is positive at just those points that refute it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from hbounds.calibration.curve import LEAST_FLOOR, Point
from hbounds.core.interval import Interval
from hbounds.theory.general import TOLERANCE, Comparison, Function, GammaForm, PsiForm

# A numerical C* is less exact than a certified one, so it gets this many times the tolerance.
_NUMERICAL_TOLERANCES = 10
_MOST_TIGHTNESS = 1e300  # stands for ∞, which JSON cannot hold


@dataclass(frozen=True)
class Inequality:
    """The claim that a bound holds at every point.

    Attributes:
        comparison: compares the bound's two sides, given a target and a surrogate regret.
        psi: for target regrets [n], surrogate regrets from which on the claim allows them. Only a
            proof and a plot need it.
    """

    comparison: Callable[[Interval, Interval], Comparison]
    psi: Function | None = None

    @classmethod
    def gamma_form(cls, transform: Function, epsilon: float = 0.0) -> "Inequality":
        """t ≤ Γ(r) + ε."""
        return cls(GammaForm(transform, epsilon).conclusion, partial(_inverse, transform, epsilon))

    @classmethod
    def psi_form(cls, psi: Function) -> "Inequality":
        """Ψ(t) ≤ r."""
        return cls(PsiForm(psi).premise, psi)

    def excess(self, point: Point) -> float:
        """By how much the point surely breaks the bound, or 0."""
        return self._compared_at(point).excess

    def tightness(self, point: Point) -> float:
        """The ratio of the bound's two sides, which passes 1 where the bound fails."""
        return min(self._compared_at(point).tightness, _MOST_TIGHTNESS)

    def _compared_at(self, point: Point) -> Comparison:
        """The comparison, with an upper end of r that allows for the error in C*."""
        r = point.surrogate_regret
        tolerances = 1 if point.certified else _NUMERICAL_TOLERANCES
        # The tolerance is relative for a large r, and the comparison adds one of its own.
        rounding = TOLERANCE * (tolerances * max(1, r) - 1)
        surrogate = Interval(r, r + (rounding + point.doubt))
        return self.comparison(Interval.exact(point.target_regret), surrogate)


@dataclass(frozen=True)
class Consistency:
    """The claim that some Γ with Γ(0) = 0 bounds the target regret."""

    def excess(self, point: Point) -> float:
        """The target regret of a point that surely has no surrogate regret, or 0."""
        is_costless = point.surrogate_regret == 0 and point.doubt == 0
        if is_costless and point.target_regret >= LEAST_FLOOR:
            return point.target_regret
        return 0.0


Claim = Inequality | Consistency


@dataclass(frozen=True)
class InversionOptions:
    """How a Γ is turned into a Ψ."""

    # Γ is tabulated on [1/limit, limit], in steps of under 0.1%. A narrower dip would be missed.
    table_limit: float = 1e12
    table_size: int = 60_000
    # Ψ(t) is found by bisecting log r within [1/limit, limit]. The upper limit stands for ∞.
    bisection_limit: float = 1e40
    # Enough to narrow that range to float64's rounding.
    bisections: int = 60


_INVERSION = InversionOptions()


def _inverse(transform: Function, epsilon: float, t: np.ndarray) -> np.ndarray:
    """For each t, an upper end of the least r such that Γ + ε ≥ t at r and at all that follows.

    A user's Γ was tested for falls only on a coarse grid, and a proof must not step over a dip. So
    Γ(r) is replaced by the least value that a fine table has from r on.
    """
    table = np.geomspace(1 / _INVERSION.table_limit, _INVERSION.table_limit, _INVERSION.table_size)
    values = np.broadcast_to(transform(table), table.shape)
    least_from = np.fmin.accumulate(values[::-1])[::-1]
    least_from = np.append(least_from, np.inf)  # past the table's end

    def allows(r: np.ndarray) -> np.ndarray:
        least_later = least_from[np.searchsorted(table, r)]
        return np.minimum(transform(r), least_later) + epsilon >= t

    low = np.full_like(t, 1 / _INVERSION.bisection_limit)
    high = np.full_like(t, _INVERSION.bisection_limit)
    for _ in range(_INVERSION.bisections):
        middle = np.sqrt(low * high)
        is_enough = allows(middle)
        low = np.where(is_enough, low, middle)
        high = np.where(is_enough, middle, high)
    return np.where(allows(np.zeros_like(t)), 0.0, high)
