"""Optimizers for a stack, with a state and a learning rate for each cell."""

import math

import torch
from torch import Tensor

from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.training.options import TrainingSettings

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99
_SPIKE = 2.0  # times the recent norm, past which a gradient is cut


class StackSgd:
    """With momentum and weight decay, as in torch.optim. A projection follows each step."""

    def __init__(
        self, stack: Stack, rates: Tensor, geometry: Geometry, settings: TrainingSettings
    ) -> None:
        self.stack, self.settings, parameters = stack, settings, stack.parameters
        self.mean = {name: torch.zeros_like(p) for name, p in parameters.items()}
        self.rates = {n: rates.to(p).view(-1, *[1] * (p.ndim - 1)) for n, p in parameters.items()}

    def step(self, gradients: dict[str, Tensor], rows: int, count: int, share: float) -> None:
        """The `count`-th update, from gradients summed over `rows`, at `share` of the peak rate."""
        for name, gradient in self._decayed_(gradients, rows).items():
            mean = self.mean[name].mul_(self.settings.momentum).add_(gradient, alpha=1 / rows)
            self.stack.parameters[name].addcmul_(mean, self.rates[name], value=-share)
        self.stack.project_()

    def _decayed_(self, gradients: dict[str, Tensor], rows: int) -> dict[str, Tensor]:
        for name, gradient in gradients.items() if self.settings.weight_decay else ():
            gradient.add_(self.stack.parameters[name], alpha=rows * self.settings.weight_decay)
        return gradients

    def state(self) -> dict[str, Tensor]:
        return {f"mean.{name}": tensor for name, tensor in self.mean.items()}


class StackAdam(StackSgd):
    """A first layer moves as if the features were centred and of unit range.

    That changes the path, not the set or the objective, and spares most of the steps that
    features on [0, 1] would otherwise cost. Centring needs a free bias.
    """

    def __init__(
        self, stack: Stack, rates: Tensor, geometry: Geometry, settings: TrainingSettings
    ) -> None:
        super().__init__(stack, rates, geometry, settings)
        parameters = stack.parameters
        self.square = {name: torch.zeros_like(p) for name, p in parameters.items()}
        self.usual = rates.to(next(iter(parameters.values()))) * 0  # the gradient's recent norm
        self.centre = None
        if stack.affine:
            weight = parameters["weight"]
            self.rates["weight"] = self.rates["weight"] / geometry.extent.to(weight)
            if math.isinf(stack.hypothesis.B):
                self.centre = geometry.centre.to(weight)

    def step(self, gradients: dict[str, Tensor], rows: int, count: int, share: float) -> None:
        parameters, gradients = self.stack.parameters, self._decayed_(gradients, rows)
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
        squares = {f"square.{name}": tensor for name, tensor in self.square.items()}
        return super().state() | squares | {"usual": self.usual}


OPTIMIZERS = {"adam": StackAdam, "sgd": StackSgd}
