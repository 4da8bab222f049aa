"""The set bound: no member's target risk is above a concave function of its surrogate risk.

The distribution bound lets a model choose its scores at each point freely. A member of a set
cannot: a dual certificate of R* gives multipliers a on the loss's terms t(h), and a number σ, with

    mean ⟨a, t(h)⟩ ≤ σ    for every member h.

So for any scale θ in (0, 1], R(h) + θσ is at least the mean of the Lagrangian ℓ + θ⟨a, t⟩, and that
splits over the points. At a point the member takes one of the target's options k, such as
predicting label k robustly. Let e_k be that option's target risk, and m_k a lower end of the
Lagrangian under it. Then R(h) + θσ ≥ mean m_k(h), and so for every slope λ ≥ 0

    target risk of h  ≤  λ (R(h) + θσ) + mean over the points of max_k (e_k − λ m_k).

Each pair (θ, λ) is one line in R(h), and the bound is the least of the lines. Notice that it takes
a risk to a risk, where the other bounds take a regret to a regret. (Here θ is a number, as in the
proofs, and not a member's parameters.)

σ is finite only over bounded scores. If the set's are not, the certificate's `cost` is added to
R(h), and the lines are raised to say nothing of a risk above its `cap`; see `DualCertificate`.

Any slack in R*'s interval counts as estimation error. A hinge gains little from this bound at
γ = 0: it is linear between its corners, so many predictions can change at no cost.

This file finds m_k label by label, in closed form. Where a point has several labels and there is no
adversary, `shared_scores.py` raises it further. docs/proofs.md has the whole proof.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hbounds.best_in_class.dual_certificate import DualCertificate
from hbounds.best_in_class.shared_scores import with_shared_scores
from hbounds.evaluation.distribution import Distribution
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.conjugate import dual_function
from hbounds.theory.envelope import Envelope, Options
from hbounds.theory.minimal_risk import minimal_conditional_risk

# Each multiple of the multipliers is smaller by this share. A multiplier may equal the loss's
# steepest slope, and rounding must not take it past that, where ℓ° is −∞.
_JUST_BELOW = 1e-9
_VERY_LOW = -1e200  # stands for −∞, which a mass of 0 would turn into NaN
_ROUNDING = 1e-13  # of a sum over the points, relative to its size


@dataclass(frozen=True)
class SetBoundOptions:
    """Any values give a true bound, and more of them a lower one. All are logarithms."""

    # Of θ. Near R* the best scale is 1, and further from it a smaller one, whose Lagrangian is
    # nearer to the loss itself. These three were found by trial.
    log_scales: tuple[float, ...] = (0.0, -0.1, -0.5)
    # Of the multiples u: closely spaced around the scales, and then up to e¹⁰ for the labels that
    # the best member gets right by far, whose multipliers are tiny.
    log_multiples: tuple[float, ...] = (*np.geomspace(10, 0.5, 16), *np.arange(9, -11, -1) / 20)


OPTIONS = SetBoundOptions()


@dataclass(frozen=True)
class LabelLosses:
    """Lower ends of each label's Lagrangian at one scale, times its mass. Both are [n, outputs]."""

    in_any_case: Tensor
    if_not_robust: Tensor


def set_bound(
    loss: Loss,
    distribution: Distribution,
    certificate: DualCertificate,
    options: SetBoundOptions = OPTIONS,
) -> Envelope:
    """Lines, each of which takes any member's surrogate risk to an upper end of its target risk."""
    target = distribution.target
    points = len(distribution.p)
    risks = target.option_risks(distribution.p, distribution.adversarial)  # e_k
    lagrangians = {  # m_k, at each scale
        scale: target.option_losses(one.in_any_case, one.if_not_robust, distribution.adversarial)
        for scale, one in _label_losses(loss, distribution, certificate, options).items()
    }
    if target.takes_top_score and certificate.scores is not None:
        lagrangians = with_shared_scores(lagrangians, risks, distribution, certificate)

    by_scale = [
        _lines(risks, least, points).shifted(-scale * certificate.support)
        for scale, least in lagrangians.items()
    ]
    bound = Envelope.least_of(by_scale).shifted(-certificate.cost)
    if certificate.cap == math.inf:
        return bound

    # The certificate says nothing of a member whose risk is above its cap, so each line is raised
    # until it allows the worst target risk there.
    worst = float(risks.amax(-1).sum()) / points
    heights = np.maximum(bound.heights, worst - bound.slopes * certificate.cap)
    return Envelope(bound.slopes, heights)


def extended(bound: Envelope, part: Distribution, whole: Distribution) -> Envelope:
    """The bound on all points, from that on a part. At the others a member may do its worst."""
    stake_in_part = float(part.target.stake(part.p).sum())
    stake = float(whole.target.stake(whole.p).sum())
    totals = len(part.x) * bound.heights + (stake - stake_in_part) + _ROUNDING * stake
    return Envelope(bound.slopes, totals / len(whole.x))


def _lines(risks: Tensor, lagrangians: Tensor, points: int) -> Envelope:
    """r ↦ λr + mean max_k (e_k − λ m_k), for each slope λ."""
    # Each row's least m_k is taken out and put back, so that steep lines lose no digits to it.
    cheapest = lagrangians.amin(-1, keepdim=True)
    choices = Options(
        target=risks.cpu().numpy(),
        surrogate=(lagrangians - cheapest).cpu().numpy(),
        weights=np.full(len(risks), 1 / points),
    )
    return choices.envelope().shifted(float(cheapest.sum()) / points)


def _label_losses(
    loss: Loss, distribution: Distribution, certificate: DualCertificate, options: SetBoundOptions
) -> dict[float, LabelLosses]:
    """At each scale θ. With ℓ°(a) = inf over t of ℓ(t) + ⟨a, t⟩, a label's Lagrangian is at least

        A(θ) = its mean of ℓ°(θa) over the certificate's sites, in any case.

    If the label is not robust, its loss L is also at least ℓ₀, that of a tie. For any u ≥ θ, split
    L into the shares 1 − θ/u and θ/u, and use that on the first and A on the second:

        L + θ⟨a, t⟩  =  (1 − θ/u)·L + (θ/u)·(L + u⟨a, t⟩)  ≥  (1 − θ/u)·ℓ₀ + (θ/u)·A(u).

    The best u gives B(θ) = ℓ₀ + θ · max over u of (A(u) − ℓ₀) / u.
    """
    tie = distribution.mass * _loss_of_tie(loss, distribution)
    largest_ratio = torch.full_like(tie, -math.inf)
    by_scale = {}
    for log_multiple in sorted({*options.log_multiples, *options.log_scales}, reverse=True):
        multiple = math.exp(log_multiple - _JUST_BELOW)
        in_any_case = _least_at_sites(certificate, multiple)
        largest_ratio = largest_ratio.maximum((in_any_case - tie) / multiple)
        if log_multiple in options.log_scales:
            by_scale[multiple] = LabelLosses(in_any_case, tie + multiple * largest_ratio)
    return by_scale


def _least_at_sites(certificate: DualCertificate, multiple: float) -> Tensor:
    """A(u): ℓ°(u·a) at the sites, weighed by the mass that each point sends there, [n, outputs]."""
    has_multipliers = certificate.multipliers.any(-1)  # elsewhere ℓ°(0) = 0
    multipliers = multiple * certificate.multipliers[has_multipliers]
    least = torch.zeros_like(certificate.multipliers[..., 0])
    least[has_multipliers] = dual_function(certificate.loss, multipliers)
    return certificate.to_pairs(least.clamp(min=_VERY_LOW))


def _loss_of_tie(loss: Loss, distribution: Distribution) -> Tensor:
    """ℓ₀: the least loss of a label that is not robustly among those decided on.

    Somewhere in its ball, as many rivals as the target picks score no lower. The loss is
    order-preserving, so that costs at least the C* of these labels taken as equally likely.
    """
    tied = distribution.target.picks + 1
    p = distribution.p.new_zeros(distribution.outputs)
    p[:tied] = 1 / tied
    lower, _ = minimal_conditional_risk(loss, p, box=float(distribution.far_range.max()))
    return lower
