"""The sharpest Γ for one distribution, by Lagrangian duality.

**The problem.** The distribution has points i with weights w_i. Whatever a model does at point i
falls under one of a few *options* k, such as "predict label k" or "be robust for no label". Under
option k its target regret there is at most t_ik, and its surrogate regret at least r_ik. How large
can the mean target regret T of a model be, if its mean surrogate regret is R?

**The bound.** Let the model take option k(i) at point i, and take any multiplier λ ≥ 0. Then

    T ≤ Σ_i w_i t_i,k(i)
      ≤ Σ_i w_i t_i,k(i) + λ (R − Σ_i w_i r_i,k(i))       since the bracket is not negative
      = λR + Σ_i w_i (t_i,k(i) − λ r_i,k(i))
      ≤ λR + Σ_i w_i max_k (t_ik − λ r_ik)
      = λR + height(λ).

The last line no longer depends on the model. So each λ gives a line in R, of slope λ, that lies
above the target regret of every model, and so does their lower envelope

    Γ(R) = min over λ ≥ 0 of  height(λ) + λR.

Γ is concave and non-decreasing. Any set of multipliers gives a sound Γ: a poor choice of them can
only make it higher.

**Why nothing sharper follows from the options.** Let each point be shared among its options in any
proportions. The largest T within a budget R is then a linear program, the relaxation of a
multiple-choice knapsack problem, and the minimum above is its dual. So the two are equal (Boyd and
Vandenberghe, Convex Optimization, §5.2).

**Its two uses.** For the distribution bound, t and r are conditional regrets. For the set bound, t
is the conditional target risk, and r a lower end of the conditional surrogate risk plus a linear
term from a dual certificate. That term's mean is at most a known σ over the hypothesis set, so the
same lines, moved left by σ, bound the target risk by the surrogate risk. docs/proofs.md derives
the t and r of both.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

# Stands for an infinite regret, at which the line of slope 0 would have the value 0·∞.
_HUGE = 1e200
# The share by which a height is raised. Where Γ is flat, the judge's tolerance on the surrogate
# regret cannot make up for the rounding of a sum.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class MultiplierSearch:
    """Which multipliers λ are tried. They affect how sharp Γ is, and never whether it is sound."""

    # Every envelope has λ = 0 and this geometric grid, of 16 values to a factor of ten.
    grid_least: float = 1e-4
    grid_most: float = 1e6
    grid_size: int = 161
    # The best λ for one regret is found by bisecting log λ within [1/limit, limit].
    bisection_limit: float = 1e12
    # Enough to narrow that range to a few units of float64's rounding.
    bisections: int = 56

    def grid(self) -> np.ndarray:
        positive = np.geomspace(self.grid_least, self.grid_most, self.grid_size)
        return np.concatenate([[0.0], positive])


_SEARCH = MultiplierSearch()


@dataclass(frozen=True)
class Envelope:
    """Γ(r) = min_j (heights_j + slopes_j · r), with both [lines]. Each line is itself a bound."""

    slopes: np.ndarray
    heights: np.ndarray

    def __call__(self, regret: Any) -> Any:
        """Γ at a number, or at each element of an array."""
        finite = np.asarray(np.minimum(regret, _HUGE))
        lines = self.heights + self.slopes * finite[..., None]
        return lines.min(axis=-1)

    @classmethod
    def least_of(cls, envelopes: Sequence["Envelope"]) -> "Envelope":
        """The pointwise minimum of envelopes that all have the same slopes."""
        heights = np.min([envelope.heights for envelope in envelopes], axis=0)
        return cls(envelopes[0].slopes, heights)

    def shifted(self, by: float) -> "Envelope":
        """The function r ↦ Γ(r − by): the same lines, moved to the right."""
        return Envelope(self.slopes, self.heights - self.slopes * by)

    def __str__(self) -> str:
        return "Γ_D(r)"


# The bound that says nothing: Γ = ∞.
NO_LINES = Envelope(slopes=np.zeros(1), heights=np.full(1, np.inf))


@dataclass(frozen=True)
class Options:
    """What a model can do at each point of a distribution, and what each choice costs.

    Attributes:
        target: t_ik, the most target regret of option k at point i, [n, options].
        surrogate: r_ik, the least surrogate regret of that option, [n, options].
        weights: w_i, the points' probabilities, [n].
    """

    target: np.ndarray
    surrogate: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        # NumPy takes a maximum over a few options four times as fast if each is contiguous.
        object.__setattr__(self, "target", np.asfortranarray(self.target))
        object.__setattr__(self, "surrogate", np.asfortranarray(self.surrogate))

    def envelope(self, *regrets: float) -> Envelope:
        """Γ from the grid of multipliers, and from the best one for each of `regrets`.

        It is exact at those regrets, and elsewhere a little higher than the exact Γ.
        """
        best = [self.best_multiplier(regret) for regret in set(regrets)]
        slopes = np.concatenate([_SEARCH.grid(), best])
        heights = self._grid_heights + [self.height(slope) for slope in best]
        return Envelope(slopes, np.array(heights))

    def height(self, slope: float) -> float:
        """height(λ) = Σ_i w_i max_k (t_ik − λ r_ik), rounded up."""
        height = float(self.weights @ self._lagrangian(slope).max(axis=1))
        return height + _ROUNDING * abs(height)

    def best_multiplier(self, regret: float) -> float:
        """The λ that minimizes height(λ) + λ·regret.

        That function is convex, and its right derivative is `regret` less the surrogate regret
        spent at λ. So the best λ is the least one that spends no more than `regret`.
        """
        low = 1 / _SEARCH.bisection_limit
        high = _SEARCH.bisection_limit
        for _ in range(_SEARCH.bisections):
            middle = (low * high) ** 0.5
            if self._spent(middle) > regret:
                low = middle
            else:
                high = middle
        return high

    def _lagrangian(self, slope: float) -> np.ndarray:
        """t_ik − λ r_ik, [n, options]."""
        return self.target - slope * self.surrogate

    def _spent(self, slope: float) -> float:
        """Σ_i w_i r_ik, where k is the cheapest option that maximizes the Lagrangian at i."""
        lagrangian = self._lagrangian(slope)
        is_best = lagrangian == lagrangian.max(axis=1, keepdims=True)
        cheapest = np.where(is_best, self.surrogate, np.inf).min(axis=1)
        return float(self.weights @ cheapest)

    @cached_property
    def _grid_heights(self) -> list[float]:
        """Kept, since all the models of one loss share their options."""
        return [self.height(slope) for slope in _SEARCH.grid()]
