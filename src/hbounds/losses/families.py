"""The max, sum and constrained families, and the losses of a softmax.

Equation numbers are those of Awasthi, Mao, Mohri and Zhong, Multi-Class H-Consistency Bounds
(NeurIPS 2022). Each class gives its formula, its gradient, its attack's rule, and the solver of its
C*. terms.py says what a term is, and base.py gives the shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hbounds.core.declarations import derived
from hbounds.core.interval import Interval
from hbounds.losses.auxiliaries import (
    LARGEST_EXPONENT,
    SMALLEST_EXPONENT,
    Exponential,
    Hinge,
    Softplus,
)
from hbounds.losses.base import (
    Loss,
    centred,
    gradient_from_multipliers,
    largest_support,
    mask_own_term,
    rival_differences,
)
from hbounds.losses.terms import AscentRule, FamilyLoss, TermLoss, soft_minimum

if TYPE_CHECKING:
    from torch import Tensor

_EXPONENTIAL = Exponential()
# The focused attack weighs a term by 1/((t/scale − centre)² + softening), a bump over the margins
# at which Φ falls. The two values have no derivation, and only an attack's strength rests on them.
_BUMP_CENTRE = 0.7
_BUMP_SOFTENING = 0.5


@dataclass(frozen=True)
class MaxLoss(FamilyLoss, keeps_declarations=True):
    """ℓ(h, y) = Φ(min_{j≠y} (h_y − h_j)), equation (5).

    A `temperature` T > 0 puts the soft minimum in place of the minimum. With Φ the softplus at that
    temperature, the loss is T·log(1 + Σ_{j≠y} e^((u + h_j − h_y)/T)), in a form that cannot
    overflow. That is the C-loss (Zhang and others, Artificial Intelligence 215, 2014), and at T = 1
    and u = 0 the cross-entropy.
    """

    temperature: float = 0.0

    margin_based = derived(lambda self: not self.temperature)
    softness = derived(lambda self: self.temperature)

    def of_terms(self, terms: Tensor, label_mask: Tensor) -> Tensor:
        return self._of_masked_terms(terms.where(~label_mask, math.inf))

    def of_rivals(self, terms: Tensor, one_hot_labels: Tensor) -> Tensor:
        return self._of_masked_terms(mask_own_term(terms, one_hot_labels))

    def _of_masked_terms(self, terms: Tensor) -> Tensor:
        least = terms.amin(-1)
        if not self.temperature:
            return self.auxiliary(least)
        shift = least.detach()  # it cancels, and only keeps exp from overflowing
        exponents = (shift[..., None] - terms) / self.temperature
        total = exponents.clamp(min=SMALLEST_EXPONENT).exp().sum(-1)
        return self.auxiliary(shift - self.temperature * total.log())

    def slope(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """−Φ'(m)·(s − e_y), for the soft minimum m and the rivals' shares s in it."""
        terms = rival_differences(scores, one_hot_labels)
        least, shares = soft_minimum(terms, self.temperature)
        multiplier = self.auxiliary.multiplier_(least)
        return (shares - one_hot_labels) * multiplier

    def ascent_rule(self) -> AscentRule:
        """Lower the soft minimum, whatever Φ is. The rule first shifts the least term to 0."""
        if self.temperature:
            return AscentRule(self._soft_weights_)
        return AscentRule(_mark_least_terms_)

    def _soft_weights_(self, terms: Tensor) -> Tensor:
        """Overwrite each term with e^(−t/T)."""
        return _EXPONENTIAL.multiplier_(terms.div_(self.temperature))

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        from hbounds.losses.minimal_risk import closed_forms, solvers

        if self.margin_based and (self.solvable or self.ramp):
            return Interval.exact(closed_forms.max_family(self.auxiliary, p, box))
        is_cross_entropy = self.auxiliary == Softplus(self.temperature)
        if is_cross_entropy and box.isinf().all():
            return Interval.exact(self.temperature * closed_forms.entropy(p))
        if self.solvable:
            return solvers.newton(self, p, box)
        return _minimum_of_plain_auxiliary(self, p, box)

    def relaxed(self) -> FamilyLoss:
        """For the ρ-margin, a cross-entropy: with no majority label, a hinge stays at h = 0."""
        if not (self.ramp and self.scale):
            return self
        temperature = 2 * self.scale
        return MaxLoss(Softplus(temperature), temperature)


@dataclass(frozen=True)
class AdditiveLoss(FamilyLoss, keeps_declarations=True):
    """ℓ(h, y) = Σ_{j≠y} Φ(t_j): what the sum and constrained families share."""

    def of_terms(self, terms: Tensor, label_mask: Tensor) -> Tensor:
        is_rival = ~label_mask
        # Masked before Φ too, lest an overflow in the ignored term spoil the gradient.
        values = self.auxiliary(terms.where(is_rival, 0.0))
        return values.where(is_rival, 0.0).sum(-1)

    def of_rivals(self, terms: Tensor, one_hot_labels: Tensor) -> Tensor:
        if not self.auxiliary.finite:  # then Φ(0)·0 may be NaN
            return self.of_terms(terms, one_hot_labels > 0)
        rivals = 1 - one_hot_labels
        values = self.auxiliary(terms * rivals)
        return (values * rivals).sum(-1)

    def ascent_rule(self) -> AscentRule:
        """Follow the gradient of the relaxed Φ, after lowering terms that are all safe."""
        relaxed = self.auxiliary.relaxed()
        return AscentRule(relaxed.multiplier_, relaxed.active_margin, least_shift=0.0)

    def focused_ascent(self) -> Callable[[Tensor, Tensor], Tensor] | None:
        return None if self.convex else self._ascent_below_cap

    def _ascent_below_cap(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """For a bounded Φ: a direction that spends little on terms that are at the cap already."""
        scale = self.auxiliary.scale or 1.0
        from_centre = self.rival_terms(scores, one_hot_labels) / scale - _BUMP_CENTRE
        multipliers = (from_centre.square() + _BUMP_SOFTENING).reciprocal()
        if self.zero_sum:
            return multipliers
        return gradient_from_multipliers(multipliers, one_hot_labels)


@dataclass(frozen=True)
class SumLoss(AdditiveLoss, keeps_declarations=True):
    """ℓ(h, y) = Σ_{j≠y} Φ(h_y − h_j), equation (9) (Weston and Watkins, 1998)."""

    def slope(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """Σ_{j≠y} −Φ'(h_y − h_j)·(e_j − e_y)."""
        multipliers = self.auxiliary.multiplier_(rival_differences(scores, one_hot_labels))
        return gradient_from_multipliers(multipliers, one_hot_labels)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        from hbounds.losses.minimal_risk import closed_forms, solvers

        is_unbounded = box.isinf().all()
        is_piecewise_linear = self.ramp or self.auxiliary == Hinge()
        if is_piecewise_linear and self.scale:
            if is_unbounded:  # labels without mass can sink until they cost nothing
                p = p[:, : largest_support(p) + 1]
            largest_difference = 2 * box / self.scale
            return Interval.exact(closed_forms.sum_piecewise(p, largest_difference, self.ramp))
        if self.auxiliary == Exponential() and is_unbounded:
            return Interval.exact(closed_forms.sum_exponential(p))
        if self.solvable:
            return solvers.newton(self, p, box)
        return _minimum_of_plain_auxiliary(self, p, box)


@dataclass(frozen=True)
class ConstrainedLoss(AdditiveLoss, keeps_declarations=True):
    """ℓ(h, y) = Σ_{j≠y} Φ(−h_j) with Σ_j h_j = 0, equation (11) (Lee, Lin and Wahba, 2004).

    Scores that do not sum to zero are centred first.
    """

    zero_sum = True
    # Twice Φ's, since the top score has to balance all the others.
    scale = derived(lambda self: self.auxiliary.scale and 2 * self.auxiliary.scale)

    def terms(self, scores: Tensor, labels: Tensor) -> Tensor:
        return -centred(scores)

    def rival_terms(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        terms = scores.mean(-1, keepdim=True) - scores
        return mask_own_term(terms, one_hot_labels)

    def weighted_terms(self, weights: Tensor, one_hot_labels: Tensor) -> Tensor:
        return -centred(weights)

    def slope(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """−Φ'(−h_j) for each rival and 0 for the label, centred as the scores are."""
        multipliers = self.auxiliary.multiplier_(self.rival_terms(scores, one_hot_labels))
        return centred(multipliers)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        from hbounds.losses.minimal_risk import closed_forms, solvers

        auxiliary: Any = self.auxiliary
        if self.ramp:
            return Interval.exact(closed_forms.constrained_rho(auxiliary.rho, p, box))
        if self.solvable:
            return solvers.separable(auxiliary, p, box)
        return _minimum_of_plain_auxiliary(self, p, box)


@dataclass(frozen=True)
class SoftmaxLoss(TermLoss, keeps_declarations=True):
    """ℓ(h, y) = (1 − s_y^q)/q, for the softmax s of the scores and q ≠ 0.

    For q in (0, 1] it is the generalized cross-entropy (Zhang and Sabuncu, 2018), and at q = 1 half
    the ℓ1 distance from s to e_y. For any q it is the comp-sum loss with τ = 1 + q (Mao, Mohri and
    Zhong, 2023).
    """

    q: float

    scale = 1.0
    softness = 1.0
    hand_derived = True
    convex = derived(lambda self: self.q < 0)
    polynomial = derived(lambda self: self.q >= 0)

    def of_terms(self, terms: Tensor, label_mask: Tensor) -> Tensor:
        cross_entropy = (-terms).masked_fill(label_mask, 0).logsumexp(-1)
        return self._of_cross_entropy(cross_entropy)

    def _of_cross_entropy(self, cross_entropy: Tensor) -> Tensor:
        """The loss from −log s_y."""
        return -(-self.q * cross_entropy).expm1() / self.q

    def _of_soft_margin(self, soft_margin: Tensor) -> Tensor:
        """The loss from the soft minimum of the terms at temperature 1."""
        return self._of_cross_entropy(Softplus()(soft_margin))

    def slope(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """s_y^q·(s − e_y)."""
        softmax = scores.softmax(-1)
        if self.q < 0:  # then s_y^q is unbounded, and is capped as the exponential auxiliary is
            log_probability = (scores.log_softmax(-1) * one_hot_labels).sum(-1, keepdim=True)
            weight = (self.q * log_probability).clamp(max=LARGEST_EXPONENT).exp()
        else:
            probability = (softmax * one_hot_labels).sum(-1, keepdim=True)
            weight = probability**self.q
        return (softmax - one_hot_labels) * weight

    def ascent_rule(self) -> AscentRule:
        """Lower the soft minimum of the terms, of which the loss is a decreasing function."""
        return AscentRule(_EXPONENTIAL.multiplier_)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        from hbounds.losses.minimal_risk import solvers

        return solvers.softmax_power(self.q, p, box)

    def minorant(self) -> FamilyLoss | None:
        from hbounds.losses.tangents import tangents_of

        if not self.convex:
            return None
        return MaxLoss(tangents_of(self._of_soft_margin), temperature=1.0)


def _minimum_of_plain_auxiliary(loss: FamilyLoss, p: Tensor, box: Tensor) -> Interval:
    """C* where Φ is known only as a function: certified if it is convex, and otherwise unknown."""
    from hbounds.losses.minimal_risk.ellipsoid import convex_minimum

    if loss.convex:
        return convex_minimum(loss, p, box)
    return Loss.minimum(loss, p, box)


def _mark_least_terms_(terms: Tensor) -> Tensor:
    """Overwrite terms whose minimum is 0 with 1 at that minimum, and with 0 elsewhere."""
    return terms.le_(0)
