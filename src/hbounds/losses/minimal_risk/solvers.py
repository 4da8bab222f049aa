"""Minimal conditional risks that are found by iteration.

Each solver returns an interval. Its upper end is the risk of the scores that were found, and its
lower end is a dual bound, which holds however well the iteration converged.

Throughout, p is [n, c], sorted with the likeliest label first, and `box` is the half-width of the
scores' range, [n], which may be infinite.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from hbounds.core.interval import Interval
from hbounds.core.newton import NewtonOptions, NewtonProblem, minimize, newton_direction
from hbounds.losses.auxiliaries import ConvexAuxiliary
from hbounds.losses.base import expectation
from hbounds.losses.minimal_risk.curvature import SmoothLoss
from hbounds.losses.minimal_risk.pairs import Pairs
from hbounds.losses.minimal_risk.saturation import saturation
from hbounds.losses.terms import FamilyLoss


@dataclass(frozen=True)
class SolverOptions:
    """The settings of this module's solvers.

    Attributes:
        tolerance: The width of C* at which Newton's method stops: a tenth of the rounding that
            comparisons of risks allow.
        max_newton_steps: Only a safeguard.
        step_range: Of a Newton step, in units of the loss's saturation margin. Found by trial.
        active_set_rounds: How often a Newton direction is solved for, with more scores held at
            the box each time. Found by trial.
        bisection_steps: Enough to take a bracket of some thousands down to float64's precision.
        log_multiplier_bracket: Of the constraint Σ s = 0. e⁻⁷⁰⁰ is near the least normal float64,
            and e⁵ is far above the slope of any built-in Φ at 0.
        score_range_per_class: Times c, this stands in for an infinite box in a constrained loss.
            No minimizer leaves it unless one label is certain, and then Φ is 0 at its edge.
    """

    tolerance: float = 1e-10
    max_newton_steps: int = 300
    step_range: float = 4.0
    active_set_rounds: int = 3
    bisection_steps: int = 70
    log_multiplier_bracket: tuple[float, float] = (-700.0, 5.0)
    score_range_per_class: float = 1000.0


OPTIONS = SolverOptions()


def newton(loss: FamilyLoss, p: Tensor, box: Tensor) -> Interval:
    """C* of a smooth convex loss of the scores' differences, by projected Newton steps.

    With the multipliers a and the gradient g at the last iterate, `conjugate.py` gives
    C(s, p) ≥ Σ_y p_y ℓ°(a_y) + ⟨g, s⟩ for all s. So the lower end is Σ_y p_y ℓ°(a_y) − box·‖g‖₁.
    A box that is wider than the loss can use is narrowed, at the cost that `saturation.py` gives.
    """
    classes = p.shape[1]
    saturated = saturation(loss, classes)
    half_width = box.clamp(max=(classes - 1) * saturated.margin / 2)

    # The labels that no row gives any mass are only rivals, so their best score is the least.
    # Leaving them out keeps the Hessian small for one-hot labels of many classes.
    labels = int(p.any(0).nonzero().max()) + 1
    problem = _RiskInBox(loss, p[:, :labels], half_width[:, None], classes)
    start = torch.zeros_like(problem.p)
    if labels < classes:
        start = start + problem.half_width

    options = NewtonOptions(
        tolerance=OPTIONS.tolerance,
        max_steps=OPTIONS.max_newton_steps,
        step_range=OPTIONS.step_range * saturated.margin,
    )
    scores = minimize(problem, start, options)

    at_scores = problem.smooth_loss(scores)
    support = half_width * at_scores.score_gradient().abs().sum(-1)
    lower = at_scores.dual_values() - support
    lower = torch.where(half_width < box, lower - saturated.cost, lower)
    return Interval(lower.clamp(min=0), problem.value(scores))


@dataclass(frozen=True)
class _RiskInBox(NewtonProblem):
    """C(s, p) as a function of the first k scores, within ±`half_width` [n, 1], for p [n, k].

    The scores of the other `classes` stay at −half_width.
    """

    loss: FamilyLoss
    p: Tensor
    half_width: Tensor
    classes: int

    def select(self, rows: Tensor) -> Self:
        return replace(self, p=self.p[rows], half_width=self.half_width[rows])

    def value(self, points: Tensor) -> Tensor:
        return self._pairs.risks(self.loss, self._terms(points))

    def gradient(self, points: Tensor) -> Tensor:
        return self.smooth_loss(points).score_gradient()[:, : self.p.shape[1]]

    def hessian(self, points: Tensor) -> Tensor:
        return self.smooth_loss(points).score_hessian()

    def optimality_gap(self, points: Tensor, gradient: Tensor) -> Tensor:
        """How far the tangent plane falls from here to its lowest corner of the box."""
        return (gradient * points + gradient.abs() * self.half_width).sum(-1)

    def project(self, points: Tensor) -> Tensor:
        return points.clamp(-self.half_width, self.half_width)

    def direction(self, points: Tensor, gradient: Tensor, options: NewtonOptions) -> Tensor:
        """Newton's direction in the free scores (Bertsekas, 1982).

        A score at the edge is held there if the gradient, or else the direction, leads outwards.
        """
        hessian = self.hessian(points)
        at_edge = points.abs() >= self.half_width
        held = at_edge & (gradient * points < 0)
        for _ in range(OPTIONS.active_set_rounds):
            # A held score gets the identity's row and column, and no gradient, so it stays put.
            reduced = hessian.masked_fill(held[:, :, None] | held[:, None, :], 0.0)
            reduced = reduced + held.to(hessian).diag_embed()
            direction = newton_direction(reduced, gradient.masked_fill(held, 0.0), options)
            leaving = at_edge & (direction * points > 0)
            if not leaving.any():
                break
            held = held | leaving
        return direction

    def smooth_loss(self, points: Tensor) -> SmoothLoss:
        return SmoothLoss(self.loss, self._pairs, self._terms(points), width=0.0)

    @cached_property
    def _pairs(self) -> Pairs:
        return Pairs.of(self.p, self.classes)

    def _terms(self, points: Tensor) -> Tensor:
        others = -self.half_width.expand(-1, self.classes - points.shape[1])
        return self._pairs.terms(self.loss, torch.cat([points, others], dim=1))


def separable(auxiliary: ConvexAuxiliary, p: Tensor, box: Tensor) -> Interval:
    """C* of a constrained loss: the least Σ_y (1 − p_y) Φ(−s_y) subject to Σ_y s_y = 0.

    With a multiplier λ on the constraint, the Lagrangian Σ_y (1 − p_y) Φ(−s_y) − λ s_y is minimized
    one score at a time, where (1 − p_y)·|Φ'(−s_y)| = λ. Its minimum is a lower end for every λ. The
    sum of those scores rises with λ, so bisection finds the λ at which it passes 0.
    """
    weights = 1 - p
    weights[:, 0] = p[:, 1:].sum(-1)  # 1 − p would round a tiny remainder away
    half_width = box.clamp(max=OPTIONS.score_range_per_class * p.shape[1])[:, None]

    def best_scores(log_multiplier: Tensor) -> Tensor:
        scores = -auxiliary.margin_at_multiplier(log_multiplier.exp() / weights)
        return scores.clamp(-half_width, half_width)

    def risk(scores: Tensor) -> Tensor:
        return expectation(weights, auxiliary(-scores))

    def dual_value(log_multiplier: Tensor) -> Tensor:
        scores = best_scores(log_multiplier)
        return risk(scores) - log_multiplier[:, 0].exp() * scores.sum(-1)

    least, greatest = OPTIONS.log_multiplier_bracket
    low, high = _bisect(
        is_too_high=lambda log_multiplier: best_scores(log_multiplier).sum(-1, keepdim=True) > 0,
        low=torch.full_like(half_width, least),
        high=torch.full_like(half_width, greatest),
    )
    lower = torch.maximum(dual_value(low), dual_value(high))

    # Where Φ has a corner the scores jump with λ, so mix both sides into scores that sum to 0. If
    # both sums are positive the risk is still an upper end, since lowering scores only helps.
    below = best_scores(low)
    above = best_scores(high)
    share_above = below.sum(-1) / (below.sum(-1) - above.sum(-1))
    share_above = share_above.nan_to_num(0.0).clamp(0, 1)
    upper = risk(below.lerp(above, share_above[:, None]))
    return Interval(lower.clamp(min=0), upper)


def softmax_power(q: float, p: Tensor, box: Tensor) -> Interval:
    """C* of the generalized cross-entropy (1 − σ_y^q)/q of the softmax σ, for −1 < q ≤ 1, q ≠ 0.

    The risk is convex in σ. The box lets σ range over a polytope: no entry is less than e^(−2·box)
    times another. Without the box the minimizer is σ ∝ p^(1/(1−q)). With it, that power is scaled
    and clipped, and bisection finds the scale. The lower end is the tangent plane's least value
    over the polytope.
    """
    least_ratio = (-2 * box).exp().clamp(min=1e-300)[:, None]  # so that its logarithm is finite
    if q == 1:
        return Interval.exact(1 - _softmax_support(p, least_ratio))

    free_logits = p.log() / (1 - q)
    least_logit = least_ratio.log()

    def clipped_logits(shift: Tensor) -> Tensor:
        return (free_logits + shift).clamp(min=least_logit).clamp(max=0)

    def negative_gradient(softmax: Tensor) -> Tensor:
        return (p.log() + (q - 1) * softmax.log()).exp()

    def risk(log_softmax: Tensor) -> Tensor:
        return expectation(p, -(q * log_softmax).expm1() / q)

    def is_too_high(shift: Tensor) -> Tensor:
        """At the optimum, an unclipped label's gradient equals the mean gradient under σ."""
        logits = clipped_logits(shift)
        softmax = logits.softmax(-1)
        log_unclipped = (1 - q) * (logits.logsumexp(-1, keepdim=True) - shift)
        log_mean = (negative_gradient(softmax) * softmax).sum(-1, keepdim=True).log()
        return log_unclipped < log_mean - 1e-13  # with nothing clipped they differ by rounding

    # The bracket runs from every logit at the bottom to every one at the top: log p > −750.
    shift, _ = _bisect(
        is_too_high,
        low=least_logit - free_logits[:, :1],
        high=torch.full_like(least_logit, 750 / (1 - q)),
    )
    softmax = clipped_logits(shift).softmax(-1)
    upper = risk(softmax.log())
    descent = negative_gradient(softmax)
    optimality_gap = _softmax_support(descent, least_ratio) - (descent * softmax).sum(-1)
    lower = upper - optimality_gap.clamp(min=0)

    without_box = risk(free_logits.log_softmax(-1))
    bounded = box < math.inf
    return Interval(
        torch.where(bounded, lower.maximum(without_box), without_box),
        torch.where(bounded, upper, without_box),
    )


def _softmax_support(direction: Tensor, least_ratio: Tensor) -> Tensor:
    """The largest ⟨direction, σ⟩ over the polytope of softmaxes, [n, c] and [n, 1] -> [n].

    A corner gives some k labels the weight 1 and the rest `least_ratio`. For each k, the best
    takes the k largest entries.
    """
    classes = direction.shape[1]
    count = torch.arange(1, classes + 1, device=direction.device)
    top_sum = direction.sort(descending=True).values.cumsum(-1)
    rest_sum = top_sum[:, -1:] - top_sum
    total_weight = count + least_ratio * (classes - count)
    return ((top_sum + least_ratio * rest_sum) / total_weight).amax(-1)


def _bisect(
    is_too_high: Callable[[Tensor], Tensor], low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    """Narrow each row's bracket, [n, 1], around the value at which `is_too_high` turns true."""
    for _ in range(OPTIONS.bisection_steps):
        middle = (low + high) / 2
        too_high = is_too_high(middle)
        low = torch.where(too_high, low, middle)
        high = torch.where(too_high, middle, high)
    return low, high
