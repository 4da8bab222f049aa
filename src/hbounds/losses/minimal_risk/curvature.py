"""The value, gradient and Hessian of a convex risk whose corners are rounded.

There are two kinds of loss, both built on an auxiliary function Φ. With m a smooth minimum of the
terms, whose gradient is q and whose Hessian is −(diag h − hhᵀ/Σh),

    ℓ = Σ_j Φ(t_j)   has  −∇ℓ = −Φ'(t)   and  ∇²ℓ = diag Φ''(t);
    ℓ = Φ(m(t))      has  −∇ℓ = −Φ'·q    and  ∇²ℓ = −Φ'·(diag h − hhᵀ/Σh) + Φ''·qqᵀ.

The negative gradient is called the **multipliers**, since that is its part in the lower bounds of
`conjugate.py`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

from torch import Tensor

from hbounds.losses.auxiliaries import ConvexAuxiliary
from hbounds.losses.base import MASKED_TERM
from hbounds.losses.minimal_risk.conjugate import dual_function
from hbounds.losses.minimal_risk.pairs import Pairs
from hbounds.losses.minimal_risk.smoothing import SmoothMinimum, rounded_minimum, soft_minimum
from hbounds.losses.terms import FamilyLoss

# ℓ° is −∞ just past a loss's steepest slope. Multipliers are scaled by this, so that the rounding
# of their sum cannot take them there.
_JUST_BELOW_ONE = 1 - 1e-12


@dataclass(frozen=True)
class _TermHessian:
    """diag(`diagonal`) + Σ coefficient·vvᵀ over the `outer_products`: [pairs, 1] and [pairs, c]."""

    diagonal: Tensor
    outer_products: tuple[tuple[Tensor, Tensor], ...] = ()


@dataclass(frozen=True)
class SmoothLoss:
    """A solvable `loss` at the `terms` [pairs, c] of some `pairs`, rounded over about `width`.

    A loss without corners stays as it is, and may have a width of 0.
    """

    loss: FamilyLoss
    pairs: Pairs
    terms: Tensor
    width: float

    def risks(self) -> Tensor:
        """The smooth conditional risk of each point, [n]."""
        losses = self._auxiliary(self._arguments)
        if self._minimum is None:
            losses = (losses * self._is_rival).sum(-1, keepdim=True)
        return self.pairs.expectation(losses)[:, 0]

    @cached_property
    def multipliers(self) -> Tensor:
        """−∇ℓ in the terms, [pairs, c]. The label's own is 0."""
        shares = self._is_rival if self._minimum is None else self._minimum.shares
        return _JUST_BELOW_ONE * self._auxiliary.exact_multiplier(self._arguments) * shares

    def dual_values(self) -> Tensor:
        """Σ_y mass·ℓ°(multipliers) at each point, [n], with ℓ° of the loss before any rounding."""
        values = dual_function(self.loss, self.multipliers)
        return self.pairs.expectation(values[:, None])[:, 0]

    def score_gradient(self) -> Tensor:
        """Of each point's conditional risk in its scores, [n, c]."""
        if self.loss.zero_sum:
            return self.pairs.expectation(self.multipliers)
        return -self.pairs.expectation(self._in_scores(self.multipliers))

    def term_hessian(self) -> Tensor:
        """Of each pair's loss in its terms, [pairs, c, c]."""
        hessian = self._term_hessian.diagonal.diag_embed()
        for coefficient, vector in self._term_hessian.outer_products:
            hessian = hessian + (coefficient * vector)[:, :, None] * vector[:, None, :]
        return hessian

    def score_hessian_diagonal(self) -> Tensor:
        """For a zero-sum loss, whose Hessian in the scores is diagonal: that diagonal, [n, c]."""
        return self.pairs.expectation(self._term_hessian.diagonal)

    def score_hessian(self) -> Tensor:
        """Of each point's conditional risk in the scores of its first k labels, [n, k, k]."""
        pairs = self.pairs
        k = pairs.labels
        if self.loss.zero_sum:
            return self.score_hessian_diagonal()[:, :k].diag_embed()

        # The term s_y − s_j adds its curvature at (y, y) and (j, j), and subtracts it at (y, j)
        # and (j, y).
        diagonal = self._term_hessian.diagonal
        on_label = pairs.one_hot_labels * diagonal.sum(-1, keepdim=True)
        on_diagonal = pairs.expectation((diagonal + on_label)[:, :k])
        off_diagonal = pairs.to_table(pairs.mass * diagonal[:, :k])
        hessian = on_diagonal.diag_embed() - off_diagonal - off_diagonal.mT

        for coefficient, vector in self._term_hessian.outer_products:
            in_scores = pairs.to_table(self._in_scores(vector)[:, :k])
            weights = pairs.to_table(pairs.mass * coefficient)
            hessian = hessian + in_scores.mT @ (weights * in_scores)
        return hessian

    def _in_scores(self, vector: Tensor) -> Tensor:
        """The gradient of ⟨vector, t⟩ in the scores, where t_j = s_y − s_j: [pairs, c]."""
        return self.pairs.one_hot_labels * vector.sum(-1, keepdim=True) - vector

    @property
    def _auxiliary(self) -> ConvexAuxiliary:
        return cast(ConvexAuxiliary, self.loss.auxiliary).smoothed(self.width)

    @cached_property
    def _is_rival(self) -> Tensor:
        return 1 - self.pairs.one_hot_labels

    @cached_property
    def _minimum(self) -> SmoothMinimum | None:
        """None for a loss that sums Φ over its terms."""
        temperature = self.loss.softness
        if temperature is None:
            return None
        terms = self.terms + MASKED_TERM * self.pairs.one_hot_labels
        if temperature > 0:
            return soft_minimum(terms, self._is_rival, temperature)
        return rounded_minimum(terms, self._is_rival, self.width)

    @property
    def _arguments(self) -> Tensor:
        """Of Φ: the minimum, [pairs, 1], or else every term, with 0 for the label's own."""
        return self.terms * self._is_rival if self._minimum is None else self._minimum.value

    @cached_property
    def _term_hessian(self) -> _TermHessian:
        curvature = self._auxiliary.curvature(self._arguments)
        if self._minimum is None:
            return _TermHessian(curvature * self._is_rival)
        total_multiplier = self.multipliers.sum(-1, keepdim=True)
        rates = self._minimum.rates
        of_minimum = (-total_multiplier / rates.sum(-1, keepdim=True), rates)
        of_auxiliary = (curvature, self._minimum.shares)
        return _TermHessian(total_multiplier * rates, (of_minimum, of_auxiliary))
