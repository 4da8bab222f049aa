"""Adam for a stack, with a state and a learning rate for each cell."""

import math

import torch
from torch import Tensor

from hbounds.hypotheses.layers import AffineStack
from hbounds.hypotheses.stack import Geometry, Stack

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99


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
        self.centre = None
        if isinstance(stack, AffineStack):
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
        correction = math.sqrt(1 - _SQUARE_DECAY**count) / (1 - _MEAN_DECAY**count)
        for name, gradient in gradients.items():
            mean = self.mean[name].lerp_(gradient, 1 - _MEAN_DECAY)
            square = self.square[name].lerp_(gradient.square(), 1 - _SQUARE_DECAY)
            divisor = square.sqrt().add_(1e-6).div_(self.rates[name])
            parameters[name].addcdiv_(mean, divisor, value=-share * correction)
        self.stack.project_()
        if self.centre is not None:
            parameters["bias"].sub_((parameters["weight"] * self.centre).sum(-1))

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a checkpoint needs, by reference."""
        groups = {"parameter": self.stack.parameters, "mean": self.mean, "square": self.square}
        return {f"{group}.{n}": t for group, named in groups.items() for n, t in named.items()}
