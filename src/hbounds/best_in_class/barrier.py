"""The barrier method for the problem of `linear_problem.py`.

For a falling sequence of widths, Newton's method minimizes

    smooth risk(θ) − (width / 2c) · Σ_y [ log(W − ‖w_y‖) + log(B² − b_y²) ]

(Boyd and Vandenberghe, Convex Optimization, §11.3). The one `width` sets both the barrier's weight
and how far the corners of the loss and the norms are rounded. Each minimizer is a member of the
set, so its risk is an upper end of R*, and its multipliers prove a lower end. The two are about a
width apart.

The lower end is tight only very near the minimizer, since any gradient that is left costs it W
times as much. So only the last widths are solved precisely. The earlier ones just provide a start.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from hbounds.best_in_class.hessian import risk_hessian, zero_sum_hessian_blocks
from hbounds.best_in_class.linear_problem import DualBound, LinearProblem, SmoothRisk
from hbounds.best_in_class.smooth_norms import SmoothNorm
from hbounds.core import newton

# Of one label's block of a Hessian, against the mean. The inverse of a flatter block would be so
# large that adding it would round the others' inverses away.
_LEAST_RELATIVE_CURVATURE = 1e-11


@dataclass(frozen=True)
class BarrierOptions:
    """The settings of the barrier method.

    Attributes:
        first_width: A fraction of the margin at which the losses bend, so that the first problem
            is easy.
        width_ratio: Of each width to the one before. Found by trial: from a half to a quarter the
            steps in all differ by a fifth. A third ends well inside the gap that is aimed for.
        last_width: The method gives up below this, where rounding starts to spoil the Hessian.
        rough_share: A rough solve stops once a step would gain less than this share of the width.
        precise_share: A precise one stops once the gradient costs less than this share of it.
        max_newton_steps: In one solve. Only a safeguard.
        step_range: Of a Newton step, in units of W. The barrier already has curvature in every
            direction, so this adds next to no damping. More only slowed the method down.
        norm_excess: The smooth norm in the constraints is up to this many widths above the true
            one, in units of W. Found by trial.
        shrinkage: A start on the set's edge is multiplied by this until it is inside.
    """

    first_width: float = 0.3
    width_ratio: float = 1 / 3
    last_width: float = 1e-6
    rough_share: float = 0.1
    precise_share: float = 0.1
    max_newton_steps: int = 100
    step_range: float = 100.0
    norm_excess: float = 10.0
    shrinkage: float = 0.9

    def widths(self) -> Iterator[float]:
        width = self.first_width
        while width >= self.last_width:
            yield width
            width *= self.width_ratio


@dataclass(frozen=True)
class Solution:
    """The best member found, `theta`, with its risk, `upper`, and the best lower `bound`."""

    theta: Tensor
    upper: float
    bound: DualBound

    @property
    def lower(self) -> float:
        return self.bound.lower

    @property
    def gap(self) -> float:
        return self.upper - self.lower

    def improved(self, objective: "BarrierObjective", theta: Tensor) -> "Solution":
        """With each end replaced by the one that θ gives, where that is better."""
        solution = self
        risk = objective.problem.risk(theta)
        if risk < self.upper:
            solution = replace(solution, theta=theta, upper=risk)
        bound = objective.dual_bound(theta)
        if bound.lower > self.lower:
            solution = replace(solution, bound=bound)
        return solution


def minimize(
    problem: LinearProblem,
    member: Tensor,
    wanted_gap: Callable[[float], float],
    options: BarrierOptions,
) -> Solution:
    """Narrow the interval around R* to the `wanted_gap`, a function of the interval's upper end.

    It starts from a `member` of the set, [c, d + 1], whose risk is the first upper end.
    """
    solution = Solution(member, problem.risk(member), problem.trivial_bound())
    theta = member
    for width in options.widths():
        if solution.gap <= wanted_gap(solution.upper):
            break
        objective = BarrierObjective(problem, width, options)
        theta = objective.minimizer(objective.inside(theta), precisely=False)
        solution = solution.improved(objective, theta)
        if width <= wanted_gap(solution.upper) < solution.gap:  # this width may be the last
            theta = objective.minimizer(theta, precisely=True)
            solution = solution.improved(objective, theta)
    return solution


@dataclass(frozen=True)
class BarrierObjective(newton.NewtonProblem):
    """The smooth risk plus the barrier, at one width.

    Newton's method sees it as a batch of one problem, whose point is θ flattened, [1, c·(d + 1)].
    """

    problem: LinearProblem
    width: float
    options: BarrierOptions

    def minimizer(self, start: Tensor, precisely: bool) -> Tensor:
        """By Newton's method, from a θ at which the barrier is finite, [c, d + 1]."""
        options = newton.NewtonOptions(
            tolerance=self.options.precise_share * self.width,
            max_steps=self.options.max_newton_steps,
            step_range=self.options.step_range * self.problem.W,
        )
        if not precisely:
            options = replace(options, least_decrement=self.options.rough_share * self.width)
        return newton.minimize(self, start.view(1, -1), options).view_as(start)

    def inside(self, theta: Tensor) -> Tensor:
        """θ, shrunk towards 0 until the barrier is finite.

        The minimizer at any greater width needs none, since the smooth norm falls with the width.
        """
        while self.value(theta.view(1, -1)).isinf():
            theta = self.options.shrinkage * theta
        return theta

    def dual_bound(self, theta: Tensor) -> DualBound:
        """The lower end of R* that the multipliers at θ prove."""
        risk = SmoothRisk(self.problem, theta, self.width)
        gradient = risk.gradient() + self._barrier_gradient(theta)
        return risk.dual_bound(self._zero_sum_multiplier(gradient))

    def select(self, rows: Tensor) -> Self:
        """A batch of one has no smaller part."""
        return self

    def value(self, points: Tensor) -> Tensor:
        theta = self._theta(points)
        slacks = torch.cat([self._weight_slacks(theta), self._bias_slacks(theta)])
        if not (slacks > 0).all():
            return points.new_full((1,), math.inf)
        risk = SmoothRisk(self.problem, theta, self.width).value()
        return (risk - self._barrier_weight * slacks.log().sum()).view(1)

    def gradient(self, points: Tensor) -> Tensor:
        theta = self._theta(points)
        risk = SmoothRisk(self.problem, theta, self.width)
        gradient = risk.gradient() + self._barrier_gradient(theta)
        return (gradient - self._zero_sum_multiplier(gradient)).view_as(points)

    def hessian(self, points: Tensor) -> Tensor:
        theta = self._theta(points)
        hessian = risk_hessian(SmoothRisk(self.problem, theta, self.width))
        labels = torch.arange(len(theta), device=theta.device)
        hessian[labels, :, labels, :] += self._barrier_hessian_blocks(theta)
        return hessian.reshape(1, theta.numel(), theta.numel())

    def optimality_gap(self, points: Tensor, gradient: Tensor) -> Tensor:
        """σ of the gradient, which is about what stopping here costs the lower end."""
        return self.problem.support(self._theta(gradient)).view(1)

    def direction(self, points: Tensor, gradient: Tensor, options: newton.NewtonOptions) -> Tensor:
        if not self.problem.loss.zero_sum:
            return super().direction(points, gradient, options)
        theta = self._theta(points)
        blocks = zero_sum_hessian_blocks(SmoothRisk(self.problem, theta, self.width))
        blocks = blocks + self._barrier_hessian_blocks(theta)
        return _zero_sum_direction(blocks, self._theta(gradient), options).view_as(points)

    def _theta(self, points: Tensor) -> Tensor:
        return points.view(-1, self.problem.x.shape[1])

    def _zero_sum_multiplier(self, gradient: Tensor) -> Tensor:
        """The part of the gradient that is common to all labels, which a zero sum absorbs."""
        if self.problem.loss.zero_sum:
            return gradient.mean(0)
        return torch.zeros_like(gradient[0])

    @property
    def _barrier_weight(self) -> float:
        """Each of the 2c constraints adds its weight to the duality gap, so all add a width."""
        return self.width / (2 * self.problem.mass.shape[1])

    @property
    def _weight_norm(self) -> SmoothNorm:
        """It is at least the true norm, so every iterate is in the set. θ = 0 is well inside."""
        share_of_bound = min(0.5, self.options.norm_excess * self.width)
        return SmoothNorm(self.problem.dual_norm, excess=share_of_bound * self.problem.W)

    def _weight_slacks(self, theta: Tensor) -> Tensor:
        """W − ‖w_y‖, [c]."""
        return self.problem.W - self._weight_norm.value(theta[:, :-1])

    def _bias_slacks(self, theta: Tensor) -> Tensor:
        """B² − b_y², [c]."""
        return self.problem.bias.B**2 - theta[:, -1] ** 2

    def _barrier_gradient(self, theta: Tensor) -> Tensor:
        """[c, d + 1]."""
        of_weights = self._weight_norm.gradient(theta[:, :-1]) / self._weight_slacks(theta)[:, None]
        of_biases = 2 * theta[:, -1] / self._bias_slacks(theta)
        return self._barrier_weight * torch.cat([of_weights, of_biases[:, None]], dim=1)

    def _barrier_hessian_blocks(self, theta: Tensor) -> Tensor:
        """Each label's own block, [c, d + 1, d + 1]. The barrier does not couple two labels."""
        weights = theta[:, :-1]
        biases = theta[:, -1]
        slacks = self._weight_slacks(theta)[:, None, None]
        normals = self._weight_norm.gradient(weights)
        outer = normals[:, :, None] * normals[:, None, :]
        blocks = theta.new_zeros(*theta.shape, theta.shape[1])
        blocks[:, :-1, :-1] = self._weight_norm.hessian(weights) / slacks + outer / slacks**2
        blocks[:, -1, -1] = 2 * (self.problem.bias.B**2 + biases**2) / self._bias_slacks(theta) ** 2
        return self._barrier_weight * blocks


def _zero_sum_direction(blocks: Tensor, gradient: Tensor, options: newton.NewtonOptions) -> Tensor:
    """Newton's direction subject to Σ_y d_y = 0, for a Hessian with the `blocks` H_y alone.

    It is d_y = −H_y⁻¹(g_y − ν), where the multiplier ν solves (Σ H_y⁻¹) ν = Σ H_y⁻¹ g_y (Boyd and
    Vandenberghe, §10.4.2). The gradient and the direction are [c, d + 1].
    """
    mean_diagonal = blocks.diagonal(dim1=1, dim2=2).mean(0)
    blocks = blocks + _LEAST_RELATIVE_CURVATURE * mean_diagonal.diag()
    gradient_size = gradient.abs().max().expand(len(blocks))
    inverses = torch.cholesky_inverse(newton.damped_cholesky(blocks, gradient_size, options))
    gradient = gradient[..., None]
    multiplier, _ = torch.linalg.solve_ex(inverses.sum(0), (inverses @ gradient).sum(0))
    direction = -(inverses @ (gradient - multiplier))[..., 0]
    return direction - direction.mean(0)  # lest rounding errors add up to a nonzero sum
