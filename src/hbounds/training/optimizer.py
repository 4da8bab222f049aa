"""Optimizers for a stack, with a state and a learning rate for each cell."""

import math

import torch
from torch import Tensor

from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.training.settings import TrainingSettings

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.99
_SPIKE = 2.0  # times the recent norm, past which a gradient is cut


class StackSgd:
    """With momentum and weight decay, as in torch.optim, and within the set.

    A small call costs more than its arithmetic, so all of a cell's parameters share one row.
    """

    def __init__(
        self, stack: Stack, rates: Tensor, geometries: list[Geometry], settings: TrainingSettings
    ) -> None:
        self.stack, self.settings, self.constraints = stack, settings, stack.constraints()
        self.mean = self._joined(stack.parameters).zero_()
        self.gradient, self.ease = self.mean.clone(), self.mean.clone()
        self.rates = rates.to(self.mean)[:, None].repeat(1, self.mean.shape[1])
        parts = stack.parameters, self._by_name(self.mean), self._by_name(self.ease)
        self._parts = {n: torch.atleast_3d([part[n] for part in parts]) for n in stack.parameters}
        self.multipliers = {
            name: torch.zeros_like(self._parts[name][0][:, :1])
            for name, constraint in (self.constraints or {}).items()
            if constraint.centred and any(stack.zero_sum)
        }
        self.centring = rates.new_tensor(stack.zero_sum)[:, None, None]

    def _joined(self, tensors: dict[str, Tensor], out: Tensor | None = None) -> Tensor:
        cells = len(self.stack)
        return torch.cat([tensors[n].reshape(cells, -1) for n in self.stack.parameters], 1, out=out)

    def _by_name(self, joined: Tensor) -> dict[str, Tensor]:
        named = self.stack.parameters
        parts = joined.split([p[0].numel() for p in named.values()], 1)
        return {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}

    def step(self, gradients: dict[str, Tensor], rows: int, count: int, share: float) -> None:
        """The `count`-th update, from gradients summed over `rows`, at `share` of the peak rate."""
        self._take(gradients, rows)
        self.mean.mul_(self.settings.momentum).add_(self.gradient, alpha=1 / rows)
        torch.mul(self.rates, share, out=self.ease)
        self._move()

    def _take(self, gradients: dict[str, Tensor], rows: int) -> None:
        self._joined(gradients, self.gradient)
        if decay := self.settings.weight_decay:
            self.gradient.add_(self._joined(self.stack.parameters), alpha=rows * decay)

    def _move(self) -> None:
        """Against the `mean` times the `ease`, and back into the set in that same metric.

        In any other metric the steps would come to rest short of the minimizer. A zero sum takes
        one step of Dykstra's method, whose multiplier is kept: at rest, it is exact.
        """
        for name, (rows, mean, ease) in self._parts.items():
            rows.addcmul_(mean, ease, value=-1)
            if not self.constraints or name not in self.constraints:
                continue
            if (multiplier := self.multipliers.get(name)) is not None:
                rows.addcmul_(multiplier, ease, value=-1)
            if math.isfinite((ball := self.constraints[name].ball).radius):
                rows.copy_(ball.nearest(rows, ease))
            if multiplier is not None:
                excess = rows.sum(1, True).mul_(self.centring).div_(ease.sum(1, True))
                multiplier.add_(excess)
                rows.addcmul_(excess, ease, value=-1)
        if not self.constraints:
            self.stack.project_()

    def state(self) -> dict[str, Tensor]:
        kinds = {"mean": self._by_name(self.mean), "multiplier": self.multipliers}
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
        self.square = torch.zeros_like(self.mean)
        self.usual = torch.zeros_like(self.mean[:, 0])  # the gradient's recent norm
        self.centre, self._slopes = None, self._by_name(self.gradient)
        if stack.affine:
            pairs = (torch.stack([g.centre.to(rates), g.extent.to(rates)]) for g in geometries)
            centre, extent = torch.stack([*pairs], 1)[:, :, None]
            self._by_name(self.rates)["weight"].div_(extent)
            self.centre = centre if math.isinf(stack.hypothesis.B) else None

    def step(self, gradients: dict[str, Tensor], rows: int, count: int, share: float) -> None:
        self._take(gradients, rows)
        if self.centre is not None:
            weight, bias = self._parts["weight"][0], self._parts["bias"][0]
            self._slopes["weight"].addcmul_(self._slopes["bias"][..., None], self.centre, value=-1)
            bias.baddbmm_(weight, self.centre.mT)
        self._clip(count)
        squares = self.gradient.square()
        if self.constraints is None:  # the set's own projection suits only one moment for all
            squares = squares.mean(1, keepdim=True)
        self.mean.lerp_(self.gradient, 1 - _MEAN_DECAY)
        sizes = self.square.lerp_(squares, 1 - _SQUARE_DECAY).sqrt().add_(1e-6)
        correction = math.sqrt(1 - _SQUARE_DECAY**count) / (1 - _MEAN_DECAY**count)
        torch.div(self.rates, sizes, out=self.ease).mul_(share * correction)
        self._move()
        if self.centre is not None:
            bias.baddbmm_(weight, self.centre.mT, alpha=-1)

    def _clip(self, count: int) -> None:
        """One badly scored row can make an exponential loss's gradient huge, which kills units."""
        size = torch.linalg.vector_norm(self.gradient, dim=1)
        kept = size if count == 1 else size.minimum((_SPIKE * self.usual).add_(1))
        self.usual.lerp_(kept, max(0.1, 1 / count))
        self.gradient.mul_((kept / size).nan_to_num_(1.0)[:, None])

    def state(self) -> dict[str, Tensor]:
        squares = {f"square.{name}": t for name, t in self._by_name(self.square).items()}
        return super().state() | squares | {"usual": self.usual}


OPTIMIZERS = {"adam": StackAdam, "sgd": StackSgd}
