"""Linear models and one-hidden-layer ReLU networks, with their gradients worked by hand."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.hypotheses.norms import BALLS, MaxBall, TaxicabBall
from hbounds.hypotheses.stack import Constraint, Geometry, Probe, Stack


def apply(weight: Tensor, x: Tensor, offset: Tensor | None = None) -> Tensor:
    """x·weightᵀ + offset: [cells, k, d] on [cells, n, d] gives [cells, n, k]."""
    product = weight.bmm(x.mT).mT
    return product if offset is None else product.add_(offset)


class AffineStack(Stack):
    """Models that begin with `weight` [cells, k, d] and `bias` [cells, k]."""

    affine = True

    def first_layer(self, x: Tensor) -> Tensor:
        return apply(self.parameters["weight"], x, self.parameters["bias"][:, None])

    def scaled_weight(self, radii: Tensor | None) -> Tensor:
        """The first layer as a perturbation z sees it."""
        weight = self.parameters["weight"]
        return weight if radii is None else weight * radii

    def probe(self, x: Tensor, radii: Tensor | None, dtype: torch.dtype | None = None) -> Probe:
        """With a `dtype`, z and its gradient are of that type; the clean part keeps its own."""
        clean, rest = self.first_layer(x), self._rest()
        weight = self.scaled_weight(radii).to(dtype or x.dtype)
        transposed = weight.mT.contiguous()

        def at(z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            scores, back = rest(apply(weight, z).to(x.dtype).add_(clean))
            return scores, lambda slope: apply(transposed, back(slope).to(weight.dtype))

        return at

    def _rest(self) -> Probe:
        """What follows the first layer. It may overwrite its input."""
        raise NotImplementedError

    def _first_layer_gradients(self, x: Tensor, slope: Tensor) -> dict[str, Tensor]:
        narrow = x.shape[-1] < min(8, slope.shape[-1])  # MKL is slow at a product of few columns
        return {"weight": x.mT.bmm(slope).mT if narrow else slope.mT.bmm(x), "bias": slope.sum(1)}

    def _first_layer_constraints(self, centred: bool) -> dict[str, Constraint]:
        balls = BALLS[BALLS[self.norm].dual_order](self.hypothesis.W), MaxBall(self.hypothesis.B)
        return {"weight": Constraint(balls[0], centred), "bias": Constraint(balls[1], centred)}

    def layers(self) -> list[dict[str, Constraint]]:
        """Each layer's constraints. Its positive multiples make the same decisions."""
        raise NotImplementedError

    def constraints(self) -> dict[str, Constraint]:
        return {name: bound for layer in self.layers() for name, bound in layer.items()}

    def rows(self, name: str) -> Tensor:
        """A parameter as [cells, k, ·]."""
        return torch.atleast_3d(self.parameters[name])

    @cached_property
    def centring(self) -> Tensor:
        return self.parameters["weight"].new_tensor(self.zero_sum)[:, None, None]

    def project_(self) -> None:
        """Into the set. Under zero sums that is the nearest member only if the set is near."""
        for layer in self.layers():
            for name, (ball, centred) in layer.items():
                rows, centred = self.rows(name), centred and any(self.zero_sum)
                if centred:
                    rows.sub_(rows.mean(1, keepdim=True) * self.centring)
                if math.isfinite(ball.radius):
                    rows.copy_(ball.project_(rows))
                if centred and math.isfinite(ball.radius):
                    # Centring again may leave the ball a little; one common factor keeps the sum.
                    rows.sub_(rows.mean(1, keepdim=True) * self.centring)
                    excess = ball.size(rows).amax(1, keepdim=True) / (ball.radius or 1)
                    rows.div_(excess.clamp_(min=1) ** self.centring)

    def stretched(self, hypothesis: Any, zero_sum: bool, most: float) -> Self:
        """Members of that set which decide as these do, with scores up to `most` times as large."""
        flags = (zero_sum,) * len(self)
        stack = replace(self.to(torch.float64), hypothesis=hypothesis, zero_sum=flags)
        for layer in (layers := stack.layers()):
            factor = stack.centring.new_full((len(self), 1, 1), most ** (1 / len(layers)))
            for name, (ball, centred) in layer.items():
                rows = stack.rows(name)
                rows.sub_(rows.mean(1, keepdim=True) if centred and zero_sum else 0)
                factor = factor.fmin(ball.radius / ball.size(rows).amax(1, keepdim=True))
            for name in layer:
                stack.rows(name).mul_(factor)
        return stack.exactly_inside()


class LinearStack(AffineStack, keeps_declarations=True):
    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        return _first_layer(geometry.classes, 0.1, geometry, generator)

    @classmethod
    def favouring(cls, hypothesis: Any, norm: float, x: Tensor, own: Tensor) -> dict[str, Tensor]:
        signs, (weight, bias) = 2 * own - 1, _rising_at(x, hypothesis, norm)
        return {"weight": signs[:, None] * weight, "bias": signs * bias}

    @classmethod
    def default_rate(cls, hypothesis: Any, features: int) -> float:
        return min(0.4, 6 / features)

    def scores(self, x: Tensor) -> Tensor:
        return self.first_layer(x)

    def layers(self) -> list[dict[str, Constraint]]:
        return [self._first_layer_constraints(centred=True)]

    def _rest(self) -> Probe:
        return lambda scores: (scores, lambda slope: slope)

    def gradients(self, x: Tensor, slope: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        return self._first_layer_gradients(x, slope(self.scores(x)))


class ReluStack(AffineStack, keeps_declarations=True):
    """`outer` is [cells, c, hidden], whether the labels share their units or not."""

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        first = _first_layer(hypothesis.width(geometry.classes), 3.0, geometry, generator)
        first["bias"] += 0.3  # most units start alive on most points
        shape = (geometry.classes, hypothesis.hidden)
        outer = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
        return first | {"outer": outer * 0.1 / math.sqrt(hypothesis.hidden)}

    @classmethod
    def favouring(cls, hypothesis: Any, norm: float, x: Tensor, own: Tensor) -> dict[str, Tensor]:
        units, (weight, bias) = hypothesis.width(len(own)), _rising_at(x, hypothesis, norm)
        outer = (2 * own - 1)[:, None] * min(hypothesis.Lambda, 1.0) / hypothesis.hidden
        first = {"weight": weight.expand(units, -1), "bias": x.new_full((units,), bias)}
        return first | {"outer": outer.expand(-1, hypothesis.hidden)}

    @classmethod
    def default_rate(cls, hypothesis: Any, features: int) -> float:
        return min(0.04, 2 / features)

    def second_layer(self) -> Tensor:
        """[cells, c, units]; block diagonal where each label has its own units."""
        outer = self.parameters["outer"]
        if self.hypothesis.shared:
            return outer
        return outer.mT.diag_embed().permute(0, 2, 3, 1).flatten(2)

    def scores(self, x: Tensor) -> Tensor:
        return apply(self.second_layer(), self.first_layer(x).relu())

    def layers(self) -> list[dict[str, Constraint]]:
        outer = Constraint(TaxicabBall(self.hypothesis.Lambda), centred=True)
        return [self._first_layer_constraints(centred=False), {"outer": outer}]

    def _rest(self) -> Probe:
        outer = self.second_layer()

        def at(pre: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            hidden = pre.relu_()
            return apply(outer, hidden), lambda slope: _through(outer, hidden, slope)

        return at

    def gradients(self, x: Tensor, slope: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        outer, hidden = self.second_layer(), self.first_layer(x).relu_()
        at_scores = slope(apply(outer, hidden))
        at_outer = at_scores.mT.bmm(hidden)
        if not self.hypothesis.shared:
            at_outer = at_outer.unflatten(2, (outer.shape[1], -1)).diagonal(0, 1, 2).mT
        at_first = self._first_layer_gradients(x, _through(outer, hidden, at_scores))
        return at_first | {"outer": at_outer}


def _through(outer: Tensor, hidden: Tensor, slope: Tensor) -> Tensor:
    """A slope in the scores, carried to the pre-activations by ReLU's own backward kernel."""
    carried = apply(outer.mT, slope)
    return torch.ops.aten.threshold_backward.grad_input(carried, hidden, 0, grad_input=carried)


def _rising_at(x: Tensor, hypothesis: Any, norm: float) -> tuple[Tensor, float]:
    """A unit that is positive around x wherever any is: a constant, or one that points at x."""
    if hypothesis.B:
        return 0 * x, min(hypothesis.B, 1.0)
    return BALLS[BALLS[norm].dual_order](min(hypothesis.W, 1.0)).steepest(x), 0.0


def _first_layer(
    rows: int, gain: float, geometry: Geometry, generator: torch.Generator
) -> dict[str, Tensor]:
    features = len(geometry.centre)
    weight = torch.randn((rows, features), generator=generator, dtype=torch.float64, device="cpu")
    weight *= gain / math.sqrt(features) / geometry.extent.cpu()
    return {"weight": weight, "bias": -weight @ geometry.centre.cpu()}
