"""Both ends of the least conditional risk, after a linear term is subtracted from it.

For each of n rows the problem is

    minimize    C(s, p) − ⟨v, s⟩
    over        scores s that sum to zero, with |s_j| ≤ box,
    and, if a label is to be on top,  s_j ≤ s_top for every j.

The set bound needs it with v from a dual certificate, which makes the objective one point's share
of that certificate's Lagrangian. The meeting points need it with v = 0.

**The lower end.** Take any multipliers a ≥ 0 on the loss's terms, and μ ≥ 0 on the constraints
s_j − s_top ≤ 0. By `conjugate.py`, at all feasible scores the objective is at least

    Σ_y p_y (ℓ°(a_y) − ⟨a_y, t_y(s)⟩) − ⟨v, s⟩ + Σ_j μ_j (s_j − s_top).

That is Σ_y p_y ℓ°(a_y) + ⟨r, s⟩, for a residual r that does not depend on s. So over the box it is
at least Σ_y p_y ℓ°(a_y) − box·‖r‖₁.

**The multipliers.** Newton's method minimizes a smooth stand-in. The loss's corners are rounded
over a `width`, and the constraints become the penalty Σ_j (s_j − s_top)₊² / (2·width). Then a is
the smooth loss's negative gradient, μ_j = (s_j − s_top)₊ / width, and r is the stand-in's gradient,
which vanishes at its minimizer. This is the quadratic penalty method (Nocedal and Wright,
Numerical Optimization, §17.1). The bound uses ℓ° of the loss itself, so smoothing cannot spoil it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.core import newton
from hbounds.losses.base import centred
from hbounds.losses.minimal_risk.curvature import SmoothLoss
from hbounds.losses.minimal_risk.pairs import Pairs
from hbounds.losses.terms import FamilyLoss


@dataclass(frozen=True)
class PenaltyOptions:
    """The settings of the penalty method.

    Attributes:
        widths: Each problem starts from the solution at the last width. The interval ends up about
            as wide as the last, which is below what the set bound can notice.
        residual_share: A width is done with once the residual costs this share of it.
        max_steps: At each width. Found by trial.
        step_range: In the scores: a few times the margin at which the losses bend.
    """

    widths: tuple[float, ...] = (0.1, 0.02, 0.004, 0.001)
    residual_share: float = 0.01
    max_steps: int = 25
    step_range: float = 4.0

    def newton_options(self, width: float) -> newton.NewtonOptions:
        return newton.NewtonOptions(
            tolerance=self.residual_share * width,
            max_steps=self.max_steps,
            step_range=self.step_range,
        )


OPTIONS = PenaltyOptions()


@dataclass(frozen=True)
class LagrangianEnds:
    """Both ends of each row's minimum, and what proves them.

    Attributes:
        lower: Σ_y p_y ℓ°(a_y) less the `support`, [n].
        multipliers: a, [n, c, c]: for each label, one on each of its terms.
        support: box·‖r‖₁, the most that the residual can take off over the box, [n].
        upper: The objective at the `scores`, [n].
        scores: The best found, [n, c]. They obey the order, but are not held to the box.
    """

    lower: Tensor
    multipliers: Tensor
    support: Tensor
    upper: Tensor
    scores: Tensor


def lagrangian_minimum(
    loss: FamilyLoss,
    p: Tensor,
    linear_term: Tensor,
    start: Tensor,
    box: float,
    is_wanted: Callable[[LagrangianEnds], Tensor],
    top: Tensor | None = None,
) -> LagrangianEnds:
    """Bound the minimum of C(s, p) − ⟨linear_term, s⟩ from both sides.

    Args:
        loss: A solvable loss.
        p: The labels' probabilities, [n, c].
        linear_term: v, [n, c].
        start: The scores to start from, [n, c].
        box: The half-width of the scores' range.
        is_wanted: Marks the rows whose ends are still worth improving, [n]. It is asked before each
            width. A row that is never wanted keeps a lower end of −∞.
        top: The label that must have the top score in each row, [n], if any.
    """
    one_hot_top = torch.zeros_like(p) if top is None else one_hot(top, p.shape[1]).to(p)
    whole = _PenalizedRisk(loss, p, linear_term, one_hot_top, box, OPTIONS.widths[0])
    scores = centred(start)
    feasible = whole.feasible(scores)
    best = LagrangianEnds(
        lower=torch.full_like(p[:, 0], -math.inf),
        multipliers=p.new_zeros(*p.shape, p.shape[1]),
        support=torch.zeros_like(p[:, 0]),
        upper=whole.objective(feasible),
        scores=feasible,
    )
    for width in OPTIONS.widths:
        wanted = is_wanted(best)
        if not wanted.any():
            break
        problem = replace(whole.select(wanted), width=width)
        scores[wanted] = newton.minimize(problem, scores[wanted], OPTIONS.newton_options(width))
        _keep_better_ends(best, problem.ends(scores[wanted]), rows=wanted.nonzero()[:, 0])
    return best


def _keep_better_ends(best: LagrangianEnds, found: LagrangianEnds, rows: Tensor) -> None:
    """Write into `best` each end that `found`, which is of some of its `rows`, has improved."""
    raised = found.lower > best.lower[rows]
    best.lower[rows[raised]] = found.lower[raised]
    best.multipliers[rows[raised]] = found.multipliers[raised]
    best.support[rows[raised]] = found.support[raised]
    lowered = found.upper < best.upper[rows]
    best.upper[rows[lowered]] = found.upper[lowered]
    best.scores[rows[lowered]] = found.scores[lowered]


@dataclass(frozen=True)
class _PenalizedRisk(newton.NewtonProblem):
    """The smooth stand-in. A row of `one_hot_top` is 0 if no label must be on top."""

    loss: FamilyLoss
    p: Tensor
    linear_term: Tensor
    one_hot_top: Tensor
    box: float
    width: float

    def select(self, rows: Tensor) -> Self:
        return replace(
            self,
            p=self.p[rows],
            linear_term=self.linear_term[rows],
            one_hot_top=self.one_hot_top[rows],
        )

    def value(self, points: Tensor) -> Tensor:
        risk = self._smooth_loss(points).risks()
        penalty = self._violations(points).square().sum(-1) / (2 * self.width)
        return risk - (self.linear_term * points).sum(-1) + penalty

    def gradient(self, points: Tensor) -> Tensor:
        """The residual r. It is centred, since only its product with zero-sum scores matters."""
        order_multipliers = self._violations(points) / self.width
        on_top = self.one_hot_top * order_multipliers.sum(-1, keepdim=True)
        risk_gradient = self._smooth_loss(points).score_gradient()
        return centred(risk_gradient - self.linear_term + order_multipliers - on_top)

    def hessian(self, points: Tensor) -> Tensor:
        hessian = self._smooth_loss(points).score_hessian()
        if self.loss.zero_sum:
            hessian = centred(centred(hessian).mT)

        # Each violated constraint adds (e_j − e_top)(e_j − e_top)ᵀ / width.
        stiffness = (self._violations(points) > 0).to(points) / self.width
        on_top = self.one_hot_top * stiffness.sum(-1, keepdim=True)
        off_diagonal = self.one_hot_top[:, :, None] * stiffness[:, None, :]
        penalty_hessian = (stiffness + on_top).diag_embed() - off_diagonal - off_diagonal.mT

        # Both are singular along a common shift of the scores. A constant in every entry gives
        # that direction curvature, and leaves the step in all others as it is.
        return hessian + penalty_hessian + 1 / points.shape[1]

    def optimality_gap(self, points: Tensor, gradient: Tensor) -> Tensor:
        return self.box * gradient.abs().sum(-1)

    def feasible(self, scores: Tensor) -> Tensor:
        """The scores with each that is above the top label's lowered to it, [n, c]."""
        return centred(scores - self._violations(scores))

    def objective(self, scores: Tensor) -> Tensor:
        """C(s, p) − ⟨v, s⟩ itself, without smoothing or penalty, [n]."""
        risk = self._pairs.risks(self.loss, self._pairs.terms(self.loss, scores))
        return risk - (self.linear_term * scores).sum(-1)

    def ends(self, scores: Tensor) -> LagrangianEnds:
        """The lower end from the multipliers at these scores, and the upper end near them."""
        smooth_loss = self._smooth_loss(scores)
        support = self.box * self.gradient(scores).abs().sum(-1)
        feasible = self.feasible(scores)
        return LagrangianEnds(
            lower=smooth_loss.dual_values() - support,
            multipliers=self._pairs.to_table(smooth_loss.multipliers),
            support=support,
            upper=self.objective(feasible),
            scores=feasible,
        )

    @cached_property
    def _pairs(self) -> Pairs:
        return Pairs.of(self.p, self.p.shape[1])

    def _smooth_loss(self, scores: Tensor) -> SmoothLoss:
        terms = self._pairs.terms(self.loss, scores)
        return SmoothLoss(self.loss, self._pairs, terms, self.width)

    def _violations(self, scores: Tensor) -> Tensor:
        """(s_j − s_top)₊, [n, c], and 0 in a row without a top label."""
        top_score = (self.one_hot_top * scores).sum(-1, keepdim=True)
        has_top = self.one_hot_top.sum(-1, keepdim=True)
        return has_top * (scores - top_score).relu()
