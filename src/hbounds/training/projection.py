"""A step of the parameters that ends inside the hypothesis set.

An optimizer moves each coordinate θ_i by −η_i·m_i, with a step size η_i of its own. The point that
results is projected onto the set in the matching distance, Σ_i (θ_i − θ'_i)² / η_i. With any other
distance, the steps would come to rest short of the minimizer.
"""

import math

import torch
from torch import Tensor

from hbounds.hypotheses.stack import Constraint, Stack


class ProjectedStep:
    """It changes the stack's parameters in place.

    A parameter's rows [cells, k, ·] each lie in a ball, and for a zero-sum cell they may also have
    to sum to 0. Each step takes one round of Dykstra's alternating projections onto the two. The
    `multipliers` of the zero sums carry over to the next step, so that at rest the projection is
    exact.
    """

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.constraints = stack.constraints() or {}
        self.multipliers: dict[str, Tensor] = {}
        for name, constraint in self.constraints.items():
            if constraint.centred and any(stack.zero_sum):
                rows = torch.atleast_3d(stack.parameters[name])
                self.multipliers[name] = torch.zeros_like(rows[:, :1])
        like = next(iter(stack.parameters.values()))
        self.is_zero_sum = like.new_tensor(stack.zero_sum)[:, None, None]

    def take(self, directions: dict[str, Tensor], step_sizes: dict[str, Tensor]) -> None:
        """θ ← Π(θ − step_size·direction), where all three are shaped alike."""
        for name, parameter in self.stack.parameters.items():
            parameter.addcmul_(directions[name], step_sizes[name], value=-1)
        if not self.constraints:
            self.stack.project_()
        for name, constraint in self.constraints.items():
            rows = torch.atleast_3d(self.stack.parameters[name])
            step_size = torch.atleast_3d(step_sizes[name])
            rows.copy_(self._projected(name, constraint, rows, step_size))

    def _projected(
        self, name: str, constraint: Constraint, rows: Tensor, step_size: Tensor
    ) -> Tensor:
        multiplier = self.multipliers.get(name)
        if multiplier is not None:
            rows = rows.addcmul(multiplier, step_size, value=-1)
        if math.isfinite(constraint.ball.radius):
            rows = constraint.ball.nearest(rows, step_size)
        if multiplier is not None:
            row_sum = rows.sum(1, keepdim=True) * self.is_zero_sum
            correction = row_sum / step_size.sum(1, keepdim=True)
            multiplier += correction
            rows = rows.addcmul(correction, step_size, value=-1)
        return rows
