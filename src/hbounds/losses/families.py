"""The max, sum and constrained families, and the losses of a softmax."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hbounds.core.declarations import derived
from hbounds.core.interval import Interval
from hbounds.losses.auxiliaries import Exponential, Hinge, Softplus
from hbounds.losses.base import (
    OUT_OF_PLAY,
    Loss,
    against_label_,
    centred,
    rival_differences,
    widest,
)
from hbounds.losses.terms import AscentRule, FamilyLoss, TermLoss, soft_minimum_

if TYPE_CHECKING:
    from torch import Tensor

_EXPONENTIAL = Exponential()


@dataclass(frozen=True)
class MaxLoss(FamilyLoss, keeps_declarations=True):
    """Φ(min over y' ≠ y of h_y − h_y'), equation (5) of the paper.

    A temperature softens the minimum. With Φ a softplus at that temperature, this is the C-loss
    of Zhang et al., T log(1 + Σ exp((u + h_y' − h_y)/T)), in a form that cannot overflow.
    """

    temperature: float = 0.0

    margin_based = derived(lambda self: not self.temperature)
    softness = derived(lambda self: self.temperature)

    def of_terms(self, terms: Tensor, is_own: Tensor) -> Tensor:
        return self._of_least(terms.where(~is_own, math.inf))

    def of_rivals(self, terms: Tensor, own: Tensor) -> Tensor:
        return self._of_least(terms.add(own, alpha=OUT_OF_PLAY))

    def _of_least(self, terms: Tensor) -> Tensor:
        least = terms.amin(-1)
        if self.temperature:
            least = least.detach()
            # Far below −80 exp is slow, and what it gives is lost in the sum's rounding.
            weights = ((least[..., None] - terms) / self.temperature).clamp(min=-80).exp()
            least = least - self.temperature * weights.sum(-1).log()
        return self.auxiliary(least)

    def relaxed(self) -> FamilyLoss:
        """For the ρ-margin, the cross-entropy: with no majority label a hinge stays at h = 0."""
        if not (self.ramp and self.scale):
            return self
        return MaxLoss(Softplus(2 * self.scale), 2 * self.scale)

    def smoothed(self, width: float) -> FamilyLoss:
        return MaxLoss(super().smoothed(width).auxiliary, self.temperature or width)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        from hbounds.losses.minimal_risk import closed_forms, solvers

        if self.margin_based and (self.solvable or self.ramp):
            return Interval.exact(closed_forms.max_family(self.auxiliary, p, box))
        if self.auxiliary == Softplus(self.temperature) and box.isinf().all():
            return Interval.exact(self.temperature * closed_forms.entropy(p))
        return solvers.newton(self, p, box) if self.solvable else _unsolved(self, p, box)

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        least, shares = soft_minimum_(rival_differences(scores, own), self.temperature)
        return shares.sub_(own).mul_(self.auxiliary.pull_(least))

    def ascent_rule(self) -> AscentRule:
        return AscentRule(self._soft_shares_ if self.temperature else _closest_)

    def _soft_shares_(self, terms: Tensor) -> Tensor:
        return _EXPONENTIAL.pull_(terms if self.temperature == 1 else terms.div_(self.temperature))


@dataclass(frozen=True)
class AdditiveLoss(FamilyLoss, keeps_declarations=True):
    def of_terms(self, terms: Tensor, is_own: Tensor) -> Tensor:
        # Masked before Φ too, lest an overflow in the ignored term spoil the gradient.
        return self.auxiliary(terms.where(~is_own, 0.0)).where(~is_own, 0.0).sum(-1)

    def of_rivals(self, terms: Tensor, own: Tensor) -> Tensor:
        if not self.auxiliary.finite:
            return self.of_terms(terms, own > 0)
        rivals = 1 - own
        return (self.auxiliary(terms * rivals) * rivals).sum(-1)

    def ascent_rule(self) -> AscentRule:
        relaxed = self.auxiliary.relaxed()
        return AscentRule(relaxed.pull_, relaxed.active_margin, 0.0)

    def focused_ascent(self) -> Callable[[Tensor, Tensor], Tensor] | None:
        return None if self.convex else self._below_cap

    def _below_cap(self, scores: Tensor, own: Tensor) -> Tensor:
        """For a capped Φ: it spends little on terms that are at the cap already."""
        place = self.rival_terms(scores, own).div_(self.auxiliary.scale or 1.0).sub_(0.7)
        multipliers = place.square_().add_(0.5).reciprocal_()
        return multipliers if self.zero_sum else against_label_(multipliers, own)


@dataclass(frozen=True)
class SumLoss(AdditiveLoss, keeps_declarations=True):
    """Σ over y' ≠ y of Φ(h_y − h_y'), equation (9) of the paper."""

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        return against_label_(self.auxiliary.pull_(rival_differences(scores, own)), own)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        from hbounds.losses.minimal_risk import closed_forms, solvers

        if self.scale and (self.ramp or self.auxiliary == Hinge()):
            p = p[:, : widest(p) + 1] if box.isinf().all() else p  # the rest sink out of play
            return Interval.exact(closed_forms.sum_piecewise(p, 2 * box / self.scale, self.ramp))
        if self.auxiliary == Exponential() and box.isinf().all():
            return Interval.exact(closed_forms.sum_exponential(p))
        return solvers.newton(self, p, box) if self.solvable else _unsolved(self, p, box)


@dataclass(frozen=True)
class ConstrainedLoss(AdditiveLoss, keeps_declarations=True):
    """Σ over y' ≠ y of Φ(−h_y'), on scores centred to sum to zero: equation (11)."""

    zero_sum = True
    # The top score has to balance all the others.
    scale = derived(lambda self: self.auxiliary.scale and 2 * self.auxiliary.scale)

    def terms(self, scores: Tensor, labels: Tensor) -> Tensor:
        return -centred(scores)

    def weighted_terms(self, weights: Tensor, own: Tensor) -> Tensor:
        return -centred(weights)

    def rival_terms(self, scores: Tensor, own: Tensor) -> Tensor:
        return (scores.mean(-1, keepdim=True) - scores).add_(own, alpha=OUT_OF_PLAY)

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        return centred(self.auxiliary.pull_(self.rival_terms(scores, own)))

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        from hbounds.losses.minimal_risk import closed_forms, solvers

        auxiliary: Any = self.auxiliary
        if self.ramp:
            return Interval.exact(closed_forms.constrained_rho(auxiliary.rho, p, box))
        return solvers.separable(auxiliary, p, box) if self.solvable else _unsolved(self, p, box)


@dataclass(frozen=True)
class SoftmaxLoss(TermLoss, keeps_declarations=True):
    """(1 − s_y^q)/q for the softmax s: generalized cross-entropy (Zhang and Sabuncu, 2018).

    At q = 1 it is half the absolute error between s and the one-hot label. It is the comp-sum loss
    with τ = 1 + q (Mao, Mohri and Zhong, 2023), where q may be negative.
    """

    q: float
    scale = softness = 1.0
    hand_derived = True
    convex = derived(lambda self: self.q < 0)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        from hbounds.losses.minimal_risk import solvers

        return solvers.softmax_power(self.q, p, box)

    def minorant(self) -> FamilyLoss | None:
        from hbounds.losses.tangents import tangents_of

        return MaxLoss(tangents_of(self._of_soft_margin), 1.0) if self.convex else None

    def _of_soft_margin(self, margin: Tensor) -> Tensor:
        return -(-self.q * Softplus()(margin)).expm1() / self.q

    def of_terms(self, terms: Tensor, is_own: Tensor) -> Tensor:
        return -(-self.q * (-terms).masked_fill(is_own, 0).logsumexp(-1)).expm1() / self.q

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        softmax = scores.softmax(-1)
        if self.q < 0:  # capped as the exponential auxiliary is
            power = self.q * (scores.log_softmax(-1) * own).sum(-1, keepdim=True)
            return (softmax - own) * power.clamp_(max=30).exp_()
        return (softmax - own) * (softmax * own).sum(-1, keepdim=True) ** self.q

    def ascent_rule(self) -> AscentRule:
        return AscentRule(Exponential().pull_)


def _unsolved(loss: FamilyLoss, p: Tensor, box: Tensor) -> Interval:
    from hbounds.losses.minimal_risk.ellipsoid import convex_minimum

    return convex_minimum(loss, p, box) if loss.convex else Loss.minimum(loss, p, box)


def _closest_(terms: Tensor) -> Tensor:
    return terms.le_(0)
