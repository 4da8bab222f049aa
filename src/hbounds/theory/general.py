"""The paper's general theorems, through which every bound is judged.

Write t for the target regret, r for the surrogate regret, and [t]_ε for t where t > ε and 0
elsewhere. Each theorem has a premise on the conditional regrets at every point, and a conclusion
on their means, which follows by Jensen's inequality:

    Theorems      for a       premise           conclusion
    2, 5 and 13   concave Γ   [t]_ε ≤ Γ(r)      t ≤ Γ(r) + ε
    1, 4 and 12   convex Ψ    Ψ([t]_ε) ≤ r      Ψ(t) ≤ r + max(Ψ(0), Ψ(ε))

A regret is an `Interval` whose ends are floats or NumPy arrays.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbounds.core.interval import Interval

# Added to the surrogate regret, since some bounds are equalities that rounding could break.
TOLERANCE = 1e-9

# A non-decreasing function, such as Γ or Ψ, of a float or of each element of an array.
Function = Callable[[Any], Any]


@dataclass(frozen=True)
class Comparison:
    """Whether left ≤ right, for every element. Sweeps, audits and checks all decide by it."""

    left: Interval
    right: Interval

    @property
    def verdict(self) -> str:
        """`violated` or `holds` if that is so wherever the true values lie, else `undecided`."""
        if np.any(self.left.lo > self.right.hi):
            return "violated"
        if np.all(self.left.hi <= self.right.lo):
            return "holds"
        return "undecided"

    @property
    def excess(self) -> float:
        """By how much the left side surely exceeds the right, or 0. The sides must be numbers."""
        if self.verdict != "violated":
            return 0.0
        return float(self.left.lo - self.right.hi)

    @property
    def tightness(self) -> float:
        """The least that left / right can be: 1 at equality, and 0 for 0 / 0."""
        left = float(self.left.lo)
        right = float(self.right.hi)
        if right == 0:
            return math.inf if left else 0.0
        return left / right


@dataclass(frozen=True)
class GammaForm:
    """A bound t ≤ Γ(r) + ε, as in Theorems 2, 5 and 13.

    Attributes:
        transform: Γ, which must be non-decreasing.
        epsilon: ε.
        scale: Z, for a loss that is weighted by gains with the sum Z. The bound is then
            t ≤ Z·(Γ(r/Z) + ε). It is a number, or one for each point.
        tolerance: what is added to r before a verdict.
    """

    transform: Function
    epsilon: float = 0.0
    scale: Any = 1.0
    tolerance: Any = TOLERANCE

    def bound(self, surrogate: Interval, slack: float = 0.0) -> Interval:
        """Z·(Γ(r/Z) + ε) at r = surrogate + slack: the most target regret that is allowed."""
        allowed = _image(self._scaled_transform, _plus(surrogate, slack))
        return _plus(allowed, self.scale * self.epsilon)

    def conclusion(self, target: Interval, surrogate: Interval) -> Comparison:
        """t ≤ Γ(r) + ε, on mean regrets."""
        return Comparison(target, self.bound(surrogate, self.tolerance))

    def premise(self, target: Interval, surrogate: Interval) -> Comparison:
        """[t]_ε ≤ Γ(r), on conditional regrets [n]."""
        allowed = _image(self._scaled_transform, _plus(surrogate, self.tolerance))
        return Comparison(_truncated(target, self.scale * self.epsilon), allowed)

    def pointwise_bound(self, surrogate: Any, most: Any = 1.0) -> float:
        """The mean over the points of min(most, max(ε, Γ(r))): the bound before Jensen's step.

        `surrogate` has the upper ends of the conditional regrets, [n], and `most` the largest
        target regret that is possible.
        """
        allowed = np.maximum(self.scale * self.epsilon, self._scaled_transform(surrogate))
        return float(np.mean(np.minimum(most, allowed)))

    def _scaled_transform(self, regret: Any) -> Any:
        return self.scale * self.transform(regret / self.scale)


@dataclass(frozen=True)
class PsiForm:
    """A bound Ψ(t) ≤ r, as in Theorems 1, 4 and 12. Ψ must be non-decreasing."""

    psi: Function
    epsilon: float = 0.0

    def conclusion(self, target: Interval, surrogate: Interval) -> Comparison:
        """Ψ(t) ≤ r + max(Ψ(0), Ψ(ε)), on mean regrets."""
        slack = max(self.psi(0.0), self.psi(self.epsilon)) + TOLERANCE
        return Comparison(_image(self.psi, target), _plus(surrogate, slack))

    def premise(self, target: Interval, surrogate: Interval) -> Comparison:
        """Ψ([t]_ε) ≤ r, on conditional regrets [n]."""
        needed = _image(self.psi, _truncated(target, self.epsilon))
        return Comparison(needed, _plus(surrogate, TOLERANCE))


@dataclass(frozen=True)
class Power:
    """Γ(r) = (factor·r)^exponent, the shape of the paper's bounds."""

    factor: float
    exponent: float = 1.0

    def __call__(self, regret: Any) -> Any:
        return (self.factor * regret) ** self.exponent

    def inverse(self, target: Any) -> Any:
        """Ψ(t) = t^(1/exponent) / factor."""
        return target ** (1 / self.exponent) / self.factor

    def __str__(self) -> str:
        """Γ as `parse_bound` reads it."""
        product = "r" if self.factor == 1 else f"{self.factor:.4g}*r"
        if self.exponent == 1:
            return product
        if self.exponent == 0.5:
            return f"sqrt({product})"
        return f"({product})**{self.exponent}"


def root(factor: float) -> Power:
    """Γ(r) = √(factor·r)."""
    return Power(factor, 0.5)


def _image(function: Function, interval: Interval) -> Interval:
    """The values of a non-decreasing function on an interval."""
    return Interval(function(interval.lo), function(interval.hi))


def _plus(interval: Interval, amount: Any) -> Interval:
    return Interval(interval.lo + amount, interval.hi + amount)


def _truncated(regret: Interval, epsilon: Any) -> Interval:
    """The paper's [t]_ε. A NaN stays one, so that it cannot pass for a bound that holds."""
    return _image(lambda t: np.where(t <= epsilon, 0.0, t)[()], regret)
