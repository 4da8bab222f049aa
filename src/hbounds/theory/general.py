"""The general theorems, through which every bound is judged.

Theorems 2, 5 and 13 say: if [target regret]_ε ≤ Γ(surrogate regret) at every point, for a concave
Γ, then on average target regret ≤ Γ(surrogate regret) + ε. Theorems 1, 4 and 12 say the same
with a convex Ψ on the target's side. Regrets are floats or NumPy arrays.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbounds.core.interval import Interval

# Added to the surrogate regret, since some bounds are equalities that rounding could break.
TOLERANCE = 1e-9

Function = Callable[[Any], Any]


@dataclass(frozen=True)
class Comparison:
    """The judge: whether left ≤ right, for every element. Sweeps, audits and checks all ask it."""

    left: Interval
    right: Interval

    @property
    def verdict(self) -> str:
        if np.any(self.left.lo > self.right.hi):
            return "violated"
        return "holds" if np.all(self.left.hi <= self.right.lo) else "undecided"

    @property
    def excess(self) -> float:
        """By how much it is surely violated."""
        return float(self.left.lo - self.right.hi) if self.verdict == "violated" else 0.0

    @property
    def tightness(self) -> float:
        """The least that left / right can be: 1 at equality."""
        left, right = float(self.left.lo), float(self.right.hi)
        return left / right if right else math.inf if left else 0.0


def _through(function: Function, regret: Interval, slack: float = 0.0) -> Interval:
    return Interval(function(regret.lo + slack), function(regret.hi + slack))


def _truncated(regret: Interval, epsilon: float) -> Interval:
    return _through(lambda t: t * (t > epsilon), regret)


@dataclass(frozen=True)
class GammaForm:
    """Theorems 2, 5 and 13, for a non-decreasing `transform` Γ.

    For a loss that is weighted by gains that sum to Z, the `scale`, it becomes Z·(Γ(r/Z) + ε).
    """

    transform: Function
    epsilon: float = 0.0
    scale: Any = 1.0
    tolerance: Any = TOLERANCE

    def _scaled(self, regret: Any) -> Any:
        return self.scale * self.transform(regret / self.scale)

    def bound(self, surrogate: Interval, slack: float = 0.0) -> Interval:
        """The most target regret that the conclusion allows."""
        return _through(lambda r: self._scaled(r) + self.scale * self.epsilon, surrogate, slack)

    def conclusion(self, target: Interval, surrogate: Interval) -> Comparison:
        return Comparison(target, self.bound(surrogate, self.tolerance))

    def premise(self, target: Interval, surrogate: Interval) -> Comparison:
        """On conditional regrets, [n]."""
        allowed = _through(self._scaled, surrogate, self.tolerance)
        return Comparison(_truncated(target, self.scale * self.epsilon), allowed)

    def pointwise_bound(self, surrogate: Any, most: Any = 1.0) -> float:
        """The bound before Jensen's inequality, from the conditional regrets' upper ends, [n]."""
        allowed = np.maximum(self.scale * self.epsilon, self._scaled(surrogate))
        return float(np.mean(np.minimum(most, allowed)))


@dataclass(frozen=True)
class PsiForm:
    """Theorems 1, 4 and 12, for a non-decreasing Ψ."""

    psi: Function
    epsilon: float = 0.0

    def conclusion(self, target: Interval, surrogate: Interval) -> Comparison:
        slack = max(self.psi(0.0), self.psi(self.epsilon)) + TOLERANCE
        return Comparison(_through(self.psi, target), _through(np.asarray, surrogate, slack))

    def premise(self, target: Interval, surrogate: Interval) -> Comparison:
        needed = _through(self.psi, _truncated(target, self.epsilon))
        return Comparison(needed, _through(np.asarray, surrogate, TOLERANCE))


@dataclass(frozen=True)
class Power:
    """Γ(r) = (factor·r)^exponent, the shape of the paper's bounds."""

    factor: float
    exponent: float = 1.0

    def __call__(self, regret: Any) -> Any:
        return (self.factor * regret) ** self.exponent

    def inverse(self, target: Any) -> Any:
        """Ψ."""
        return target ** (1 / self.exponent) / self.factor

    def __str__(self) -> str:
        inner = "r" if self.factor == 1 else f"{self.factor:.4g}*r"
        return {1.0: inner, 0.5: f"sqrt({inner})"}.get(self.exponent, f"({inner})**{self.exponent}")


def root(factor: float) -> Power:
    return Power(factor, 0.5)
