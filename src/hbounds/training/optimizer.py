"""Projected SGD and projected Adam for a stack, with a state and a learning rate for each cell.

Every tensor here has a leading axis of cells, and no cell's update depends on another's.

`StackAdam` trains the built-in sets, and differs from the plain Adam in four ways:

- Its decay rates are 0.9 and 0.99.
- Each step is projected into the norm bounds, in Adam's own metric (`projection.py`). Under a zero
  sum the steps only near the bounds, and the last iterate is projected exactly.
- A cell's gradient is clipped to the norm 1 plus twice its recent norm.
- The first layer moves as if the features had unit range and, without a bound on the bias, were
  centred.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.training.block import Gradients
from hbounds.training.projection import ProjectedStep
from hbounds.training.schedule import Iteration

# The peak rate of each cell, or by name of each parameter of each cell.
Rates = Sequence[float] | Mapping[str, Tensor]


class Optimizer(Protocol):
    """What a trainer updates its stack with."""

    def step(self, by_block: Sequence[Gradients], rows: int, iteration: Iteration) -> None:
        """Update every cell, from each block's gradients, which are sums over so many `rows`."""

    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint must hold, by reference."""


class StackSgd:
    """m ← momentum·m + g, and θ ← Π(θ − rate·m), with g the mean gradient, as in torch.optim."""

    def __init__(self, stack: Stack, rates: Rates, momentum: float, weight_decay: float) -> None:
        self.stack = stack
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.peak_rates = _for_each_coordinate(stack, rates)
        self.projected_step = ProjectedStep(stack)
        self.velocities = _zeros_like(stack)

    def step(self, by_block: Sequence[Gradients], rows: int, iteration: Iteration) -> None:
        gradients = _whole_gradients(self.stack, by_block, rows * self.weight_decay)
        step_sizes = {}
        for name, velocity in self.velocities.items():
            velocity.mul_(self.momentum).add_(gradients[name], alpha=1 / rows)
            step_sizes[name] = self.peak_rates[name] * iteration.rate_share
        self.projected_step.take(self.velocities, step_sizes)

    def state(self) -> dict[str, Tensor]:
        multipliers = self.projected_step.multipliers
        return prefixed("mean", self.velocities) | prefixed("multiplier", multipliers)


@dataclass(frozen=True)
class AdamOptions:
    first_moment_decay: float = 0.9  # β₁, as Kingma and Ba have it
    second_moment_decay: float = 0.99  # β₂: a shorter memory than their 0.999, for short runs
    epsilon: float = 1e-6  # keeps the step finite where a gradient is 0
    # A gradient's norm is cut to `spike_factor` times its recent norm, plus `spike_allowance`,
    # which lets a norm of 0 grow again. A step weighs `recent_weight` in that norm. All by trial.
    spike_factor: float = 2.0
    spike_allowance: float = 1.0
    recent_weight: float = 0.1


OPTIONS = AdamOptions()


class StackAdam:
    """Adam (Kingma and Ba, 2015), with spikes of the gradient clipped and each step projected.

    A first layer W·x + b moves as if the features were centred and of unit range: W's rate is
    divided by each feature's extent, and the bias that takes the step is b + W·centre. That changes
    the path, but neither the set nor the objective, and it spares most of the steps that features
    on [0, 1] would cost. Centring needs a bias without a bound.
    """

    def __init__(
        self,
        stack: Stack,
        rates: Rates,
        geometries: Sequence[Geometry],
        weight_decay: float = 0.0,
        options: AdamOptions = OPTIONS,
    ) -> None:
        self.stack = stack
        self.weight_decay = weight_decay
        self.options = options
        self.peak_rates = _for_each_coordinate(stack, rates)
        self.projected_step = ProjectedStep(stack)
        self.first_moments = _zeros_like(stack)
        self.second_moments = _zeros_like(stack)
        self.recent_norm = next(iter(stack.parameters.values())).new_zeros(len(stack))
        # A set that declares no constraints has only its Euclidean projection, which is the right
        # one only if all coordinates have one step size.
        self.shares_second_moment = stack.constraints() is None

        self.centre: Tensor | None = None  # [cells, 1, d]
        if stack.affine:
            weight = stack.parameters["weight"]
            extent = torch.stack([geometry.extent.to(weight) for geometry in geometries])
            centre = torch.stack([geometry.centre.to(weight) for geometry in geometries])
            self.peak_rates["weight"] = self.peak_rates["weight"] / extent[:, None]
            if math.isinf(stack.hypothesis.B):
                self.centre = centre[:, None]

    def step(self, by_block: Sequence[Gradients], rows: int, iteration: Iteration) -> None:
        gradients = _whole_gradients(self.stack, by_block, rows * self.weight_decay)
        gradients = self._centred(gradients)
        gradients = self._clipped(gradients, iteration)
        self._update_moments(gradients)
        step_sizes = self._step_sizes(iteration)

        self._shift_bias(+1)
        self.projected_step.take(self.first_moments, step_sizes)
        self._shift_bias(-1)

    def _centred(self, gradients: Gradients) -> Gradients:
        """The gradients in the parameters (W, b + W·centre)."""
        if self.centre is None:
            return gradients
        in_bias = gradients["bias"][..., None]
        in_weight = gradients["weight"].addcmul(in_bias, self.centre, value=-1)
        return gradients | {"weight": in_weight}

    def _shift_bias(self, sign: int) -> None:
        """b ← b ± W·centre."""
        if self.centre is not None:
            weight = self.stack.parameters["weight"]
            bias = self.stack.parameters["bias"][..., None]
            bias.baddbmm_(weight, self.centre.mT, alpha=sign)

    def _clipped(self, gradients: Gradients, iteration: Iteration) -> Gradients:
        """One badly scored row can make an exponential loss's gradient huge, which kills units."""
        options = self.options
        norm = torch.linalg.vector_norm(flattened(gradients), dim=1)
        clipped_norm = norm
        if iteration.done > 0:
            limit = options.spike_factor * self.recent_norm + options.spike_allowance
            clipped_norm = norm.minimum(limit)
        # Over the first steps the recent norm is the plain mean.
        self.recent_norm.lerp_(clipped_norm, max(options.recent_weight, 1 / (iteration.done + 1)))

        factor = (clipped_norm / norm).nan_to_num(1.0)  # 0/0 where the gradient vanishes
        return {name: per_cell(factor, like=one) * one for name, one in gradients.items()}

    def _update_moments(self, gradients: Gradients) -> None:
        squares = {name: gradient.square() for name, gradient in gradients.items()}
        if self.shares_second_moment:
            mean_square = flattened(squares).mean(1)
            squares = {name: per_cell(mean_square, like=one) for name, one in squares.items()}
        for name, gradient in gradients.items():
            self.first_moments[name].lerp_(gradient, 1 - self.options.first_moment_decay)
            self.second_moments[name].lerp_(squares[name], 1 - self.options.second_moment_decay)

    def _step_sizes(self, iteration: Iteration) -> dict[str, Tensor]:
        """rate / (√v + ε), corrected for the moments' start at 0."""
        options = self.options
        count = iteration.done + 1
        first_correction = 1 - options.first_moment_decay**count
        second_correction = 1 - options.second_moment_decay**count
        factor = iteration.rate_share * (math.sqrt(second_correction) / first_correction)
        return {
            name: self.peak_rates[name] / (moment.sqrt() + options.epsilon) * factor
            for name, moment in self.second_moments.items()
        }

    def state(self) -> dict[str, Tensor]:
        return {
            **prefixed("mean", self.first_moments),
            **prefixed("square", self.second_moments),
            **prefixed("multiplier", self.projected_step.multipliers),
            "usual": self.recent_norm,
        }


def flattened(tensors: dict[str, Tensor]) -> Tensor:
    """All of each cell's values in one row, [cells, ·]."""
    return torch.cat([tensor.reshape(len(tensor), -1) for tensor in tensors.values()], dim=1)


def per_cell(values: Tensor, like: Tensor) -> Tensor:
    """A value for each cell, [cells], shaped to broadcast against a tensor [cells, …]."""
    return values.view(-1, *[1] * (like.ndim - 1))


def prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors under the names that they have in a checkpoint."""
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _whole_gradients(stack: Stack, by_block: Sequence[Gradients], decay: float) -> Gradients:
    """The blocks' gradients joined along the cells, plus `decay` times the parameters."""
    gradients = {}
    for name, parameter in stack.parameters.items():
        gradient = torch.cat([block[name] for block in by_block])
        gradients[name] = gradient.add(parameter, alpha=decay) if decay else gradient
    return gradients


def _zeros_like(stack: Stack) -> dict[str, Tensor]:
    return {name: torch.zeros_like(parameter) for name, parameter in stack.parameters.items()}


def _for_each_coordinate(stack: Stack, rates: Rates) -> dict[str, Tensor]:
    """The rates, repeated to the shape of each parameter."""
    repeated = {}
    for name, parameter in stack.parameters.items():
        by_cell = rates[name] if isinstance(rates, Mapping) else parameter.new_tensor(rates)
        repeated[name] = per_cell(by_cell, like=parameter).expand_as(parameter)
    return repeated


def weight_sizes(stack: Stack, geometries: Sequence[Geometry]) -> dict[str, Tensor]:
    """For each parameter of an `AffineStack`, the root mean square of its layer's weights, [cells].

    The first layer is taken on features of unit range, as Adam's rates are.
    """
    weight = stack.parameters["weight"]
    extent = torch.stack([geometry.extent.to(weight) for geometry in geometries])
    first_layer = weight * extent[:, None]
    layers = stack.parameters | {"weight": first_layer, "bias": first_layer}
    return {name: weights.flatten(1).square().mean(1).sqrt() for name, weights in layers.items()}
