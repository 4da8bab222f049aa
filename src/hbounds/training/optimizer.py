"""Adam for a stack, with a state and a learning rate for each cell."""

import math

import torch
from torch import Tensor

from hbounds.hypotheses.stack import Geometry, Stack

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99
_SPIKE = 2.0  # times the recent norm, past which a gradient is cut


class StackAdam:
    """A first layer moves as if the features were centred and of unit range.

    That changes the path, not the set or the objective, and spares most of the steps that
    features on [0, 1] would otherwise cost. Centring needs a free bias.
    """

    def __init__(self, stack: Stack, rates: Tensor, geometry: Geometry) -> None:
        self.stack = stack
        parameters = stack.parameters
        self.mean = {name: torch.zeros_like(p) for name, p in parameters.items()}
        self.square = {name: torch.zeros_like(p) for name, p in parameters.items()}
        self.rates = {n: rates.to(p).view(-1, *[1] * (p.ndim - 1)) for n, p in parameters.items()}
        self.usual = rates.to(next(iter(parameters.values()))) * 0  # the gradient's recent norm
        self.centre = None
        if stack.affine:
            weight = parameters["weight"]
            self.rates["weight"] = self.rates["weight"] / geometry.extent.to(weight)
            if math.isinf(stack.hypothesis.B):
                self.centre = geometry.centre.to(weight)

    def step(self, gradients: dict[str, Tensor], count: int, share: float) -> None:
        """The `count`-th update, at `share` of each cell's peak rate, and then the projection."""
        parameters = self.stack.parameters
        if self.centre is not None:
            gradients["weight"].addcmul_(gradients["bias"][..., None], self.centre, value=-1)
            parameters["bias"].add_((parameters["weight"] * self.centre).sum(-1))
        self._clip_(gradients, count)
        correction = math.sqrt(1 - _SQUARE_DECAY**count) / (1 - _MEAN_DECAY**count)
        for name, gradient in gradients.items():
            mean = self.mean[name].lerp_(gradient, 1 - _MEAN_DECAY)
            square = self.square[name].lerp_(gradient.square(), 1 - _SQUARE_DECAY)
            divisor = square.sqrt().add_(1e-6).div_(self.rates[name])
            parameters[name].addcdiv_(mean, divisor, value=-share * correction)
        self.stack.project_()
        if self.centre is not None:
            parameters["bias"].sub_((parameters["weight"] * self.centre).sum(-1))

    def _clip_(self, gradients: dict[str, Tensor], count: int) -> None:
        """One badly scored row can make an exponential loss's gradient huge, which kills units."""
        size = sum(g.flatten(1).square().sum(1) for g in gradients.values()) ** 0.5
        kept = size if count == 1 else size.minimum(_SPIKE * self.usual + 1)
        self.usual.lerp_(kept, max(0.1, 1 / count))
        for gradient in gradients.values():
            gradient.mul_((kept / size).nan_to_num_(1.0).view(-1, *[1] * (gradient.ndim - 1)))

    def state(self) -> dict[str, Tensor]:
        groups = {"parameter": self.stack.parameters, "mean": self.mean, "square": self.square}
        named = {f"{group}.{n}": t for group, part in groups.items() for n, t in part.items()}
        return named | {"usual": self.usual}
