"""Optimizers for a stack, with a state and a learning rate for each cell."""

import math

import torch
from torch import Tensor

from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.training.options import TrainingSettings

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99
_SPIKE = 2.0  # times the recent norm, past which a gradient is cut


class StackSgd:
    """With momentum and weight decay, as in torch.optim, and within the set."""

    def __init__(
        self, stack: Stack, rates: Tensor, geometries: list[Geometry], settings: TrainingSettings
    ) -> None:
        self.stack, self.settings, parameters = stack, settings, stack.parameters
        self.mean = {name: torch.zeros_like(p) for name, p in parameters.items()}
        self.rates = {n: rates.to(p).view(-1, *[1] * (p.ndim - 1)) for n, p in parameters.items()}
        self.constraints = stack.constraints()
        self.multipliers = {
            name: torch.zeros_like(torch.atleast_3d(parameters[name])[:, :1])
            for name, constraint in (self.constraints or {}).items()
            if constraint.centred and any(stack.zero_sum)
        }
        self.centring = rates.new_tensor(stack.zero_sum)[:, None, None]

    def step(self, gradients: dict[str, Tensor], rows: int, count: int, share: float) -> None:
        """The `count`-th update, from gradients summed over `rows`, at `share` of the peak rate."""
        for name, gradient in self._decayed_(gradients, rows).items():
            mean = self.mean[name].mul_(self.settings.momentum).add_(gradient, alpha=1 / rows)
            self._move_(name, mean, share * self.rates[name].expand_as(mean))
        if not self.constraints:
            self.stack.project_()

    def _move_(self, name: str, direction: Tensor, ease: Tensor) -> None:
        """Against `direction` times `ease`, and back into the set in that same metric.

        In any other metric the steps would come to rest short of the minimizer. A zero sum takes
        one step of Dykstra's method, whose multiplier is kept: at rest, it is exact.
        """
        moved = self.stack.parameters[name].addcmul_(direction, ease, value=-1)
        if not self.constraints or name not in self.constraints:
            return
        (rows, ease), ball = torch.atleast_3d(moved, ease), self.constraints[name].ball
        if (multiplier := self.multipliers.get(name)) is not None:
            rows.addcmul_(multiplier, ease, value=-1)
        if math.isfinite(ball.radius):
            rows.copy_(ball.nearest(rows, ease))
        if multiplier is not None:
            excess = self.centring * rows.sum(1, keepdim=True) / ease.sum(1, keepdim=True)
            multiplier.add_(excess)
            rows.addcmul_(excess, ease, value=-1)

    def _decayed_(self, gradients: dict[str, Tensor], rows: int) -> dict[str, Tensor]:
        for name, gradient in gradients.items() if self.settings.weight_decay else ():
            gradient.add_(self.stack.parameters[name], alpha=rows * self.settings.weight_decay)
        return gradients

    def state(self) -> dict[str, Tensor]:
        kinds = {"mean": self.mean, "multiplier": self.multipliers}
        return {f"{kind}.{name}": t for kind, own in kinds.items() for name, t in own.items()}


class StackAdam(StackSgd):
    """A first layer moves as if the features were centred and of unit range.

    That changes the path, not the set or the objective, and spares most of the steps that
    features on [0, 1] would otherwise cost. Centring needs a free bias.
    """

    def __init__(
        self, stack: Stack, rates: Tensor, geometries: list[Geometry], settings: TrainingSettings
    ) -> None:
        super().__init__(stack, rates, geometries, settings)
        parameters = stack.parameters
        self.square = {name: torch.zeros_like(p) for name, p in parameters.items()}
        self.usual = rates.to(next(iter(parameters.values()))) * 0  # the gradient's recent norm
        self.centre = None
        if stack.affine:
            pairs = (torch.stack([g.centre.to(rates), g.extent.to(rates)]) for g in geometries)
            centre, extent = torch.stack([*pairs], 1)[:, :, None]
            self.rates["weight"] = self.rates["weight"] / extent
            self.centre = centre if math.isinf(stack.hypothesis.B) else None

    def step(self, gradients: dict[str, Tensor], rows: int, count: int, share: float) -> None:
        parameters, gradients = self.stack.parameters, self._decayed_(gradients, rows)
        if self.centre is not None:
            gradients["weight"].addcmul_(gradients["bias"][..., None], self.centre, value=-1)
            parameters["bias"].add_((parameters["weight"] * self.centre).sum(-1))
        self._clip_(gradients, count)
        correction = math.sqrt(1 - _SQUARE_DECAY**count) / (1 - _MEAN_DECAY**count)
        squares = {name: gradient.square() for name, gradient in gradients.items()}
        if self.constraints is None:  # the set's own projection suits only one moment for all
            mean = torch.cat([square.flatten(1) for square in squares.values()], 1).mean(1)
            squares = {name: mean.view_as(self.rates[name]) for name in squares}
        for name, gradient in gradients.items():
            mean = self.mean[name].lerp_(gradient, 1 - _MEAN_DECAY)
            square = self.square[name].lerp_(squares[name], 1 - _SQUARE_DECAY)
            self._move_(
                name, mean, share * correction * self.rates[name] / square.sqrt().add_(1e-6)
            )
        if not self.constraints:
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
