"""The damped Newton method, for a batch of smooth convex problems at once.

At a point with gradient g and Hessian H, the direction d solves (H + damping·I) d = −g, and a
backtracking line search chooses how far to go (Boyd and Vandenberghe, Convex Optimization, §9.5).
The damping is proportional to the gradient. So it keeps a step finite where the function is
linear, and vanishes at the minimizer, where the steps become Newton's own.

The method only looks for a good point. Its callers prove their bounds from whatever point it
returns, so a failure to converge makes an interval wide, and never wrong.

Throughout, there are n problems of m variables each.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class NewtonOptions:
    """The first four depend on the scale of the problem, so each caller gives its own.

    Attributes:
        tolerance: A problem is solved once its `optimality_gap` is at most this.
        max_steps: The most Newton steps for one problem.
        step_range: How far a step moves a variable where the function has no curvature.
            The damping is the gradient's largest entry divided by this.
        least_decrement: A problem also stops after a step whose squared Newton decrement, −gᵀd,
            is below this. That is twice the gain that the step predicts. It serves a caller who
            needs a value near the minimum, but not a small gradient.
        sufficient_decrease: The share of the decrease that the gradient predicts which a step
            must achieve. The textbook's range is 0.01 to 0.3. The top of it refuses steps that
            run far past a corner, which later steps would have to undo.
        max_halvings: Of a step in the line search. 2⁻⁴⁰ of a step changes next to nothing.
        rounding: By how much a step may raise the value, relative to 1 plus its size. The last
            steps gain less than float64 can show, but still shrink the gradient.
        ridges: Shares of its own diagonal that are added to a Hessian, which rounding can make
            slightly indefinite. Each is tried if the one before leaves no Cholesky factor.
    """

    tolerance: float
    max_steps: int
    step_range: float
    least_decrement: float = -math.inf
    sufficient_decrease: float = 0.3
    max_halvings: int = 40
    rounding: float = 1e-14
    ridges: tuple[float, ...] = (1e-13, 1e-9, 1e-5, 1.0)


class NewtonProblem(ABC):
    """n smooth convex functions. Each method takes one point for each of them, [n, m]."""

    @abstractmethod
    def select(self, rows: Tensor) -> Self:
        """The problems that a mask [n] marks."""

    @abstractmethod
    def value(self, points: Tensor) -> Tensor:
        """[n], and ∞ outside a function's domain."""

    @abstractmethod
    def gradient(self, points: Tensor) -> Tensor:
        """[n, m]."""

    @abstractmethod
    def hessian(self, points: Tensor) -> Tensor:
        """[n, m, m]."""

    @abstractmethod
    def optimality_gap(self, points: Tensor, gradient: Tensor) -> Tensor:
        """The most by which each value can be above its minimum, given the gradient there, [n]."""

    def direction(self, points: Tensor, gradient: Tensor, options: NewtonOptions) -> Tensor:
        """The Newton direction, [n, m]. A problem with constraints overrides this to obey them."""
        return newton_direction(self.hessian(points), gradient, options)

    def project(self, points: Tensor) -> Tensor:
        """The nearest points that are allowed. A problem with bounds overrides this."""
        return points


def minimize(problem: NewtonProblem, start: Tensor, options: NewtonOptions) -> Tensor:
    """The last iterate of each problem, [n, m], from a `start` in its domain.

    A problem leaves the batch once it has converged, or once its line search fails.
    """
    solution = start.clone()
    rows = torch.arange(len(start), device=start.device)
    stopped = torch.zeros_like(rows, dtype=torch.bool)
    points = start
    values = problem.value(points)
    for _ in range(options.max_steps):
        gradient = problem.gradient(points)
        converged = problem.optimality_gap(points, gradient) <= options.tolerance
        unfinished = ~(converged | stopped)
        if not unfinished.any():
            break
        if not unfinished.all():
            problem = problem.select(unfinished)
            rows = rows[unfinished]
            points = points[unfinished]
            values = values[unfinished]
            gradient = gradient[unfinished]

        direction = problem.direction(points, gradient, options)
        points, values, line_search_failed = _line_search(
            problem, points, values, gradient, direction, options
        )
        solution[rows] = points
        decrement = -(gradient * direction).sum(-1)
        stopped = line_search_failed | (decrement < options.least_decrement)
    return solution


def newton_direction(hessian: Tensor, gradient: Tensor, options: NewtonOptions) -> Tensor:
    """−(H + damping·I)⁻¹ g, for H [n, m, m] and g [n, m]."""
    factor = damped_cholesky(hessian, gradient.abs().amax(-1), options)
    return -torch.cholesky_solve(gradient[..., None], factor)[..., 0]


def damped_cholesky(hessian: Tensor, gradient_size: Tensor, options: NewtonOptions) -> Tensor:
    """The Cholesky factors of H + damping·I, [n, m, m], given the gradients' sizes, [n].

    A Hessian that no ridge makes positive definite gets a factor of NaN, and so a direction on
    which the line search fails.
    """
    diagonal = hessian.diagonal(dim1=-2, dim2=-1)
    damping = gradient_size[:, None] / options.step_range
    ridge = torch.zeros_like(damping)
    failed = torch.ones_like(gradient_size, dtype=torch.bool)
    for next_ridge in options.ridges:
        ridge[failed] = next_ridge
        damped = hessian.diagonal_scatter(diagonal * (1 + ridge) + damping, dim1=-2, dim2=-1)
        # It is symmetric, and its transpose is already laid out as LAPACK needs it.
        factor, error_code = torch.linalg.cholesky_ex(damped.mT)
        failed = error_code != 0
        if not failed.any():
            return factor
    return factor.masked_fill(failed[:, None, None], torch.nan)


def _line_search(
    problem: NewtonProblem,
    points: Tensor,
    values: Tensor,
    gradient: Tensor,
    direction: Tensor,
    options: NewtonOptions,
) -> tuple[Tensor, Tensor, Tensor]:
    """Halve each step until it gains enough (Armijo's rule).

    Returns the new points, their values, and a mask of the problems where no step did. Those
    keep their points.
    """
    new_points = points.clone()
    new_values = values.clone()
    searching = torch.ones_like(values, dtype=torch.bool)
    allowed = values + options.rounding * (1 + values.abs())
    for halvings in range(options.max_halvings):
        rows = searching.nonzero()[:, 0]
        trials = problem.project(points[rows] + direction[rows] / 2**halvings)
        trial_values = problem.value(trials)
        predicted_change = (gradient[rows] * (trials - points[rows])).sum(-1)
        # A projection can turn a step uphill, and that must not excuse a rise.
        required_change = options.sufficient_decrease * predicted_change.clamp(max=0)
        accepted = trial_values <= allowed[rows] + required_change

        new_points[rows[accepted]] = trials[accepted]
        new_values[rows[accepted]] = trial_values[accepted]
        searching[rows[accepted]] = False
        if accepted.all():
            break
        if accepted.any():
            problem = problem.select(~accepted)
    return new_points, new_values, searching
