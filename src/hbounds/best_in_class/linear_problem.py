"""The least risk of a convex loss over a linear set: the primal problem and its dual bound.

**The primal problem.** The parameters θ, [c, d + 1], hold a row θ_y = (w_y, b_y) for each label.
With a 1 appended to each point x_i, the scores are θx_i. The adversary's norm is ℓp, and ℓq is its
dual. Over the pairs of a point i and a label y, whose masses m add up to 1,

    minimize     R(θ) = Σ m·ℓ(t(θ))
    subject to   ‖w_y‖_q ≤ W and |b_y| ≤ B for each y,  and Σ_y θ_y = 0 for a zero-sum loss.

A pair's term against the rival j is t_j = ⟨θ_y − θ_j, x_i⟩ − ‖r ⊙ (w_y − w_j)‖_q. The norm is what
an adversary can take off it, with r the ball's radius along each feature. That is exact for a loss
of the least term, the only kind that comes here with an adversary. A zero-sum loss has the terms
t_j = −⟨θ_j, x_i⟩.

**The dual bound.** Take any multipliers a ≥ 0, [pairs, c], and for each two labels any direction
u_yj with ‖u_yj‖_p ≤ 1. Two inequalities make the risk linear in θ:

    ℓ(t) ≥ ℓ°(a) − ⟨a, t⟩   (see `losses/minimal_risk/conjugate.py`),   and   ‖v‖_q ≥ ⟨u_yj, v⟩.

Together they give R(θ) ≥ Σ m·ℓ°(a) + ⟨G, θ⟩ for every θ. The matrix G, [c, d + 1], is the gradient
of −Σ m·⟨a, t(θ)⟩ with ⟨u_yj, ·⟩ in place of the norm, so it depends on a and u alone. The most that
−⟨G, θ⟩ can be over the set is the set's support function,

    σ(G) = Σ_y  W·‖G_y's weights‖_p + B·|G_y's bias|,   and so   R* ≥ Σ m·ℓ°(a) − σ(G).

Under a zero sum, any one vector may first be subtracted from every row of G, since that leaves
⟨G, θ⟩ as it is. It is the multiplier of that constraint. If the set's B is ∞, a finite one takes
its place, and the little that this can `cost` is taken off the bound; see `BiasBound`.

**What is smoothed.** To choose a and u, `barrier.py` minimizes a risk in which the loss's corners
and the norm are rounded. Then a is the smooth loss's negative gradient, u is the smooth norm's
gradient, and G is the smooth risk's. The bound itself uses ℓ° of the true loss and σ of the true
set. So neither the smoothing nor a poor θ can make it wrong; they can only make it loose.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.best_in_class.dual_certificate import DualCertificate
from hbounds.best_in_class.gram_matrices import GramMatrices
from hbounds.best_in_class.smooth_norms import SmoothNorm
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import Linear
from hbounds.losses.minimal_risk.curvature import SmoothLoss
from hbounds.losses.minimal_risk.pairs import Pairs
from hbounds.losses.minimal_risk.saturation import saturation
from hbounds.losses.terms import FamilyLoss

# The cap, as a multiple of c·Φ(0), which is above the risk of h = 0. Any multiple from 1 up is
# sound. The set bound says nothing above the cap, so it is far beyond any model worth judging.
_CAP_MULTIPLE = 30


@dataclass(frozen=True)
class BiasBound:
    """A finite B, which the support function needs, and what it leaves out of the set.

    `cost` and `cap` are as in `DualCertificate`.
    """

    B: float
    cost: float
    cap: float


@dataclass(frozen=True)
class DualBound:
    """R* ≥ `lower`, by the `multipliers` [pairs, c] taken at `theta`, whose σ is `support`."""

    lower: float
    multipliers: Tensor
    support: float
    theta: Tensor


@dataclass(frozen=True)
class LinearProblem:
    """The data of the primal problem.

    Attributes:
        loss: A solvable loss.
        x: The points, [n, d + 1]. The last column is 1, or 0 for a set without biases.
        features: Which of the distribution's features are among those d, as a mask.
        mass: The distribution's masses, [n, c].
        unit: A point's mean mass, which class weights can move from 1. Risks here are divided by
            it, so that the solver's tolerances mean the same under any weights.
        pairs: With the masses m.
        norm: p.
        radii: r, [d], or None without an adversary.
        W: The bound on each label's weights.
        score_range: The most that |⟨w_y, z⟩| can be, for any z in any point's ball.
        bias: The bound on the biases.
    """

    loss: FamilyLoss
    x: Tensor
    features: Tensor
    mass: Tensor
    unit: float
    pairs: Pairs
    norm: float
    radii: Tensor | None
    W: float
    score_range: float
    bias: BiasBound

    @classmethod
    def of(cls, loss: FamilyLoss, distribution: Distribution, all_features: bool = False) -> Self:
        """Unless `all_features` are asked for, those that are 0 at every point are left out.

        A weight on one of them cannot help, so R* is the same without them.
        """
        hypothesis = cast(Linear, distribution.hypothesis)
        threat = distribution.threat
        x = distribution.x
        features = x.any(0)
        if all_features or not features.any():
            features = torch.ones_like(features)

        radii = torch.full_like(x[0], threat.gamma)
        if threat.radii is not None:
            radii = radii * threat.radii
        score_range = hypothesis.W * float(BALLS[threat.norm].size(x.abs() + radii).max())

        unit = round(float(distribution.mass.sum(-1).mean()), 12)  # so that 1 is exactly 1
        mass = distribution.mass / unit
        bias = _sufficient_bias_bound(loss, mass, score_range)
        has_biases = hypothesis.B > 0
        # Without biases, θ's last column multiplies zeros, and any bound on it will do.
        bias = replace(bias, B=min(bias.B, hypothesis.B) if has_biases else 1.0)
        return cls(
            loss=loss,
            x=pad(x[:, features], (0, 1), value=float(has_biases)),
            features=features,
            mass=distribution.mass,
            unit=unit,
            pairs=Pairs.of(mass / len(x), distribution.outputs),
            norm=threat.norm,
            radii=radii[features] if threat.gamma else None,
            W=hypothesis.W,
            score_range=score_range,
            bias=bias,
        )

    @property
    def dual_norm(self) -> float:
        """q."""
        return BALLS[self.norm].dual_order

    @cached_property
    def gram_matrices(self) -> GramMatrices:
        return GramMatrices(self.x)

    def zeros(self) -> Tensor:
        """θ = 0, [c, d + 1]."""
        return self.x.new_zeros(self.mass.shape[1], self.x.shape[1])

    def weight_differences(self, theta: Tensor) -> Tensor:
        """r ⊙ (w_y − w_j), [c, c, d], for a problem with an adversary."""
        assert self.radii is not None
        weights = theta[:, :-1]
        return self.radii * (weights[:, None] - weights[None, :])

    def terms(self, theta: Tensor, smooth_norm: SmoothNorm | None = None) -> Tensor:
        """t(θ), [pairs, c], with the adversary's norm exact unless a smooth one is given."""
        terms = self.pairs.terms(self.loss, self.x @ theta.T)
        if self.radii is None:
            return terms
        differences = self.weight_differences(theta)
        if smooth_norm is None:
            shortfalls = BALLS[self.dual_norm].size(differences)[..., 0]
        else:
            shortfalls = smooth_norm.value(differences)
        return terms - shortfalls[self.pairs.label]

    def risk(self, theta: Tensor) -> float:
        """R(θ). For a member of the set it is an upper end of R*."""
        return float(self.pairs.risks(self.loss, self.terms(theta)).sum())

    def support(self, gradient: Tensor) -> Tensor:
        """σ(G), the largest ⟨G, θ⟩ over the set, which is symmetric: [c, d + 1] -> []."""
        of_weights = self.W * BALLS[self.norm].size(gradient[:, :-1]).sum()
        of_biases = self.bias.B * gradient[:, -1].abs().sum()
        return of_weights + of_biases

    def trivial_bound(self) -> DualBound:
        """R* ≥ 0, which multipliers of 0 prove."""
        multipliers = torch.zeros_like(self.pairs.one_hot_labels)
        return DualBound(lower=0.0, multipliers=multipliers, support=0.0, theta=self.zeros())

    def certificate(self, bound: DualBound) -> DualCertificate:
        """The bound's certificate, in the distribution's own units."""
        certificate = DualCertificate(
            loss=self.loss,
            multipliers=self.pairs.to_table(bound.multipliers),
            to_pairs=self.mass.mul,
            support=self.unit * bound.support,
            cost=self.unit * self.bias.cost,
            cap=self.unit * self.bias.cap,
        )
        if self.radii is not None:
            return certificate
        box = 2 * (self.score_range + self.bias.B)  # centring can double a score
        return replace(certificate, scores=self.x @ bound.theta.T, box=box)


@dataclass(frozen=True)
class SmoothRisk:
    """The risk at `theta`, with the corners of the loss and the norm rounded over `width`."""

    problem: LinearProblem
    theta: Tensor
    width: float

    @property
    def smooth_norm(self) -> SmoothNorm:
        return SmoothNorm(self.problem.dual_norm, excess=self.width)

    @cached_property
    def smooth_loss(self) -> SmoothLoss:
        """The loss of each pair, with its derivatives. It holds the multipliers a."""
        terms = self.problem.terms(self.theta, self.smooth_norm)
        return SmoothLoss(self.problem.loss, self.problem.pairs, terms, self.width)

    def value(self) -> Tensor:
        """[]."""
        return self.smooth_loss.risks().sum()

    def label_multipliers(self) -> Tensor:
        """Σ m·a_j over the pairs of each label y, [c, c]."""
        pairs = self.problem.pairs
        return pairs.one_hot_labels.T @ (pairs.mass * self.smooth_loss.multipliers)

    def attacks(self) -> Tensor:
        """r ⊙ u_yj and a 0 for the bias, [c, c, d + 1]. The term of y against j sees x less it."""
        assert self.problem.radii is not None
        directions = self.smooth_norm.gradient(self.problem.weight_differences(self.theta))
        return pad(self.problem.radii * directions, (0, 1))

    def gradient(self) -> Tensor:
        """G, [c, d + 1]."""
        gradient = self.smooth_loss.score_gradient().T @ self.problem.x
        if self.problem.radii is None:
            return gradient
        # The attack on the term of y against j acts on θ_y − θ_j.
        weighted_attacks = self.label_multipliers()[..., None] * self.attacks()
        return gradient + weighted_attacks.sum(1) - weighted_attacks.sum(0)

    def dual_bound(self, zero_sum_multiplier: Tensor) -> DualBound:
        """R* ≥ Σ m·ℓ°(a) − σ(G), less the cost of bounding the biases.

        The `zero_sum_multiplier`, [d + 1], may be any vector for a zero-sum loss, and otherwise 0.
        """
        problem = self.problem
        dual_value = float(self.smooth_loss.dual_values().sum())
        support = float(problem.support(self.gradient() - zero_sum_multiplier))
        return DualBound(
            lower=dual_value - support - problem.bias.cost,
            multipliers=self.smooth_loss.multipliers,
            support=support,
            theta=self.theta,
        )


def _sufficient_bias_bound(loss: FamilyLoss, mass: Tensor, score_range: float) -> BiasBound:
    """A bound on the biases that leaves R* all but unchanged, for masses [n, c] with mean sum 1."""
    classes = mass.shape[1]
    if not loss.zero_sum:
        # A gap between sorted biases can be closed to what the weights can bridge plus what the
        # loss can feel. There are c − 1 gaps, and a common shift centres them.
        saturated = saturation(loss, classes)
        widest_gap = saturated.margin + 2 * score_range
        return BiasBound(B=(classes - 1) * widest_gap / 2, cost=saturated.cost, cap=math.inf)

    # A label whose score is above `height` everywhere costs Φ(−height) on all the other labels'
    # mass. Find a height at which that passes the cap.
    least_rival_mass = 1 - float(mass.mean(0).max())
    cap = _CAP_MULTIPLE * classes * float(loss.auxiliary(mass.new_zeros(())))
    height = mass.new_ones(())
    while least_rival_mass * loss.auxiliary(-height) < cap and height < 1e100:
        height = 2 * height
    # So below the cap no bias is above this. As they sum to 0, none is below −(c − 1) times it.
    highest_bias = float(height) + score_range
    return BiasBound(B=(classes - 1) * highest_bias, cost=0.0, cap=cap)
