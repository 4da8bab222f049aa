"""Stacks of linear models, and of ReLU networks with one hidden layer.

    linear   h(x) = weight·x + bias
    ReLU     h(x) = outer·relu(weight·x + bias)

Their backward passes are written out, which halves the time of a training step. `Stack` has the
same methods by autograd, and the tests compare the two.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.hypotheses.norms import BALLS, Ball, MaxBall, TaxicabBall
from hbounds.hypotheses.stack import Backward, Constraint, Geometry, ScoresWithBackward, Stack


@dataclass(frozen=True)
class LayerDefaults:
    """How a fresh member is drawn, and how fast it trains. The values are empirical.

    Attributes:
        weight_gain: a first-layer weight is normal with this deviation, over √d and its feature's
            range. So a unit's input varies about as much whatever the data's units are.
        largest_rate: the default learning rate where the features are few.
        rate_times_features: otherwise the rate is this over d, since Adam moves every weight by
            about the rate, and a unit's input by d times that.
    """

    weight_gain: float
    largest_rate: float
    rate_times_features: float

    def rate(self, features: int) -> float:
        return min(self.largest_rate, self.rate_times_features / features)


_LINEAR_DEFAULTS = LayerDefaults(weight_gain=0.1, largest_rate=0.4, rate_times_features=6)
_RELU_DEFAULTS = LayerDefaults(weight_gain=3.0, largest_rate=0.04, rate_times_features=2)
_HIDDEN_BIAS = 0.3  # so that most units start active on most points
_OUTER_GAIN = 0.1  # so that the scores start near 0
# Scores cannot be scaled to ∞, nor in float32 to a bound past the first of these. The product of
# the layers' norms then stops at the second, in units of the margin that is asked for.
_LARGEST_BOUND = 1e6
_NO_BOUND = 1e4
_FEW_FEATURES = 8  # MKL is slow at a product with fewer columns, so that one is made transposed


def apply(weight: Tensor, x: Tensor) -> Tensor:
    """Each cell's matrix on each of its points: [cells, k, d] and [cells, n, d] -> [cells, n, k].

    It multiplies the transposes, so that the result has the layout of `points_fastest`.
    """
    return weight.bmm(x.mT).mT


class AffineStack(Stack):
    """Models whose first layer is `weight` [cells, k, d] and `bias` [cells, k].

    Each row of weights is at most W in the norm dual to the inputs', and each bias at most B.
    """

    affine = True

    def layers(self) -> list[dict[str, Constraint]]:
        """The constraints, grouped by layer. Scaling a layer by t > 0 scales the scores by t."""
        raise NotImplementedError

    def _later_layers(self) -> ScoresWithBackward:
        """The function from the first layer's output to the scores, with its backward pass."""
        raise NotImplementedError

    def first_layer(self, x: Tensor) -> Tensor:
        """weight·x + bias, [cells, n, k]."""
        return apply(self.parameters["weight"], x) + self.parameters["bias"][:, None]

    def scaled_weight(self, radii: Tensor | None) -> Tensor:
        """The first layer's derivative in z at the input x + radii·z, [cells, k, d]."""
        weight = self.parameters["weight"]
        return weight if radii is None else weight * radii

    def perturbed_scores(
        self, x: Tensor, radii: Tensor | None, dtype: torch.dtype | None = None
    ) -> ScoresWithBackward:
        """The first layer is linear, so its value at x is computed once for all z.

        With a `dtype`, z, its gradient and the products with them are of that type. The value at
        x keeps its own.
        """
        at_x = self.first_layer(x)
        weight = self.scaled_weight(radii).to(dtype or x.dtype)
        transposed_weight = weight.mT.contiguous()
        later_layers = self._later_layers()

        def forward(z: Tensor) -> tuple[Tensor, Backward]:
            change = apply(weight, z).to(x.dtype)
            scores, to_first_layer = later_layers(change + at_x)

            def backward(score_gradient: Tensor) -> Tensor:
                first_gradient = to_first_layer(score_gradient)
                return apply(transposed_weight, first_gradient.to(weight.dtype))

            return scores, backward

        return forward

    def constraints(self) -> dict[str, Constraint]:
        return {name: constraint for layer in self.layers() for name, constraint in layer.items()}

    def rows(self, name: str) -> Tensor:
        """A view of a parameter as rows [cells, k, ·]. A bias has rows of length 1."""
        return torch.atleast_3d(self.parameters[name])

    def project_(self) -> None:
        """Into the set. Under a zero sum, that is the nearest member only if the set is near."""
        for layer in self.layers():
            for name, (ball, centred) in layer.items():
                rows = self.rows(name)
                if centred and any(self.zero_sum):
                    rows.copy_(_project_with_zero_sums(rows, ball, self.zero_sum))
                elif math.isfinite(ball.radius):
                    rows.copy_(ball.project(rows))

    def as_members_of(self, hypothesis: Any, zero_sum: bool, margin: float = 1.0) -> Self:
        """Members of another set of this kind that make the same decisions, on its norm bounds."""
        flags = (zero_sum,) * len(self)
        stack = replace(self.to(torch.float64), hypothesis=hypothesis, zero_sum=flags)
        for name, constraint in stack.constraints().items():
            if constraint.centred and zero_sum:
                stack.rows(name).sub_(stack.rows(name).mean(1, keepdim=True))
        stack.scale_to_bound_(margin)
        return stack.exactly_inside()

    def times(self, factor: float) -> Self:
        """A copy whose scores are multiplied by a factor of at most 1."""
        stack = self.to(torch.float64)
        for name in stack.layers()[-1]:
            stack.rows(name).mul_(factor)
        return stack

    def scale_to_bound_(self, margin: float = 1.0) -> None:
        """Multiply each cell's scores by the largest factor that the set allows.

        Where it has no bound, they become so large that few rows have less than this `margin`.
        """
        last_layer = self.layers()[-1]
        factors = self._largest_factors(last_layer, margin).amin(1, keepdim=True)
        for name in last_layer:
            self.rows(name).mul_(factors.nan_to_num(posinf=1.0))

    def _largest_factors(self, layer: dict[str, Constraint], margin: float) -> Tensor:
        """By which each row of a layer can be multiplied, [cells, k, 1]; ∞ for a row of zeros."""
        bounds = [ball.radius for ball, _ in layer.values() if ball.radius <= _LARGEST_BOUND]
        stand_in = (_NO_BOUND * margin) ** (1 / len(self.layers())) * max([1.0, *bounds])
        factors = []
        for name, (ball, _) in layer.items():
            norms = ball.size(self.rows(name))
            factor = (ball.radius / norms).where(norms > 0, math.inf)
            if ball.radius > _LARGEST_BOUND:
                factor = factor.minimum((stand_in / norms).clamp(min=1))
            factors.append(factor)
        return torch.stack(factors).amin(0)

    def _first_layer_constraints(self, centred: bool) -> dict[str, Constraint]:
        return {
            "weight": Constraint(_dual_ball(self.norm, self.hypothesis.W), centred),
            "bias": Constraint(MaxBall(self.hypothesis.B), centred),
        }


class LinearStack(AffineStack, keeps_declarations=True):
    """h(x) = weight·x + bias, with `weight` [cells, c, d] and `bias` [cells, c]."""

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        gain = _LINEAR_DEFAULTS.weight_gain
        weight, bias = _draw_first_layer(geometry.classes, gain, geometry, generator)
        return {"weight": weight, "bias": bias}

    @classmethod
    def favouring(
        cls, hypothesis: Any, norm: float, x: Tensor, favoured: Tensor
    ) -> dict[str, Tensor]:
        """The favoured labels score a unit that is positive around x, and the rest its negative."""
        weight, bias = _positive_unit(x, hypothesis, norm)
        signs = 2 * favoured - 1
        return {"weight": signs[:, None] * weight, "bias": signs * bias}

    @classmethod
    def default_rate(cls, hypothesis: Any, geometry: Geometry) -> float:
        return _LINEAR_DEFAULTS.rate(geometry.features)

    def scores(self, x: Tensor) -> Tensor:
        return self.first_layer(x)

    def layers(self) -> list[dict[str, Constraint]]:
        return [self._first_layer_constraints(centred=True)]

    def _later_layers(self) -> ScoresWithBackward:
        def identity(scores: Tensor) -> tuple[Tensor, Backward]:
            return scores, lambda score_gradient: score_gradient

        return identity

    def gradients(self, x: Tensor, loss_gradient: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        return _first_layer_gradients(x, loss_gradient(self.scores(x)))


class ReluStack(AffineStack, keeps_declarations=True):
    """h(x) = outer·relu(weight·x + bias), with each row of `outer` at most Λ in ℓ1.

    `weight` is [cells, units, d], `bias` [cells, units] and `outer` [cells, c, hidden]. If the
    labels share their units, there are `hidden` of them. Otherwise there are c·`hidden`, and row y
    of `outer` weighs the y-th group.
    """

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        units = hypothesis.width(geometry.classes)
        weight, bias = _draw_first_layer(units, _RELU_DEFAULTS.weight_gain, geometry, generator)
        noise = _draw_normal(geometry.classes, hypothesis.hidden, generator)
        outer = noise * _OUTER_GAIN / math.sqrt(hypothesis.hidden)
        return {"weight": weight, "bias": bias + _HIDDEN_BIAS, "outer": outer}

    @classmethod
    def favouring(
        cls, hypothesis: Any, norm: float, x: Tensor, favoured: Tensor
    ) -> dict[str, Tensor]:
        """Every unit is positive around x. The favoured labels add them, and the rest subtract."""
        weight, bias = _positive_unit(x, hypothesis, norm)
        units = hypothesis.width(len(favoured))
        signs = 2 * favoured - 1
        outer = signs[:, None] * min(hypothesis.Lambda, 1.0) / hypothesis.hidden
        return {
            "weight": weight.expand(units, -1),
            "bias": x.new_full((units,), bias),
            "outer": outer.expand(-1, hypothesis.hidden),
        }

    @classmethod
    def default_rate(cls, hypothesis: Any, geometry: Geometry) -> float:
        return _RELU_DEFAULTS.rate(geometry.features)

    def second_layer(self) -> Tensor:
        """`outer` as a matrix [cells, c, units]: block diagonal, if no unit is shared."""
        outer = self.parameters["outer"]
        if self.hypothesis.shared:
            return outer
        diagonals = outer.mT.diag_embed()  # [cells, hidden, c, c]
        return diagonals.permute(0, 2, 3, 1).flatten(2)

    def scores(self, x: Tensor) -> Tensor:
        return apply(self.second_layer(), self.first_layer(x).relu())

    def layers(self) -> list[dict[str, Constraint]]:
        outer = Constraint(TaxicabBall(self.hypothesis.Lambda), centred=True)
        return [self._first_layer_constraints(centred=False), {"outer": outer}]

    def scale_to_bound_(self, margin: float = 1.0) -> None:
        """Each unit is first taken to its own bound, which leaves the most room in `outer`."""
        factors = self._largest_factors(self.layers()[0], margin)
        self._rescale_units_(factors.nan_to_num(posinf=1.0))
        super().scale_to_bound_(margin)

    def _rescale_units_(self, factors: Tensor) -> None:
        """Multiply each unit by its factor [cells, units, 1], and leave the scores as they are."""
        self.rows("weight").mul_(factors)
        self.rows("bias").mul_(factors)
        self.rows("outer").div_(factors.view(len(self), -1, self.hypothesis.hidden))

    def _later_layers(self) -> ScoresWithBackward:
        second_layer = self.second_layer()

        def forward(preactivations: Tensor) -> tuple[Tensor, Backward]:
            activations = preactivations.relu()

            def backward(score_gradient: Tensor) -> Tensor:
                return _preactivation_gradient(second_layer, activations, score_gradient)

            return apply(second_layer, activations), backward

        return forward

    def gradients(self, x: Tensor, loss_gradient: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        second_layer = self.second_layer()
        activations = self.first_layer(x).relu()
        score_gradient = loss_gradient(apply(second_layer, activations))

        outer_gradient = score_gradient.mT.bmm(activations)  # [cells, c, units]
        if not self.hypothesis.shared:  # only the diagonal blocks are parameters
            blocks = outer_gradient.unflatten(2, (-1, self.hypothesis.hidden))
            outer_gradient = blocks.diagonal(dim1=1, dim2=2).mT

        first_gradient = _preactivation_gradient(second_layer, activations, score_gradient)
        return _first_layer_gradients(x, first_gradient) | {"outer": outer_gradient}


def _preactivation_gradient(
    second_layer: Tensor, activations: Tensor, score_gradient: Tensor
) -> Tensor:
    """Back through the second layer and the ReLU, whose derivative is the sign of its output."""
    return apply(second_layer.mT, score_gradient) * activations.sign()


def _first_layer_gradients(x: Tensor, output_gradient: Tensor) -> dict[str, Tensor]:
    """From the gradient in the layer's output [cells, n, k], summed over the points."""
    if x.shape[-1] < min(_FEW_FEATURES, output_gradient.shape[-1]):
        in_weight = x.mT.bmm(output_gradient).mT
    else:
        in_weight = output_gradient.mT.bmm(x)
    return {"weight": in_weight, "bias": output_gradient.sum(1)}


def _project_with_zero_sums(rows: Tensor, ball: Ball, zero_sum: tuple[bool, ...]) -> Tensor:
    """Rows [cells, k, ·] that each lie in the ball, and add up to 0 in the `zero_sum` cells."""
    is_zero_sum = torch.tensor(zero_sum, device=rows.device)[:, None, None]

    def centre(rows: Tensor) -> Tensor:
        return torch.where(is_zero_sum, rows - rows.mean(1, keepdim=True), rows)

    rows = centre(rows)
    if math.isinf(ball.radius):
        return rows
    rows = centre(ball.project(rows))
    # Centring again may leave the ball a little. One factor for all rows keeps their sum at 0.
    excess = ball.size(rows).amax(1, keepdim=True) / (ball.radius or 1)
    return torch.where(is_zero_sum, rows / excess.clamp(min=1), rows)


def _dual_ball(norm: float, radius: float) -> Ball:
    return BALLS[BALLS[norm].dual_order](radius)


def _positive_unit(x: Tensor, hypothesis: Any, norm: float) -> tuple[Tensor, float]:
    """The weights [d] and the bias of a unit that is positive around x, if the set has any such.

    It is a constant if the set allows a bias, and otherwise points at x.
    """
    if hypothesis.B:
        return torch.zeros_like(x), min(hypothesis.B, 1.0)
    return _dual_ball(norm, min(hypothesis.W, 1.0)).steepest(x), 0.0


def _draw_first_layer(
    units: int, gain: float, geometry: Geometry, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Random weights [units, d], and the biases [units] that give 0 at the data's mean."""
    features = geometry.features
    deviations = gain / math.sqrt(features) / geometry.extent.cpu()
    weight = _draw_normal(units, features, generator) * deviations
    return weight, -weight @ geometry.centre.cpu()


def _draw_normal(rows: int, columns: int, generator: torch.Generator) -> Tensor:
    return torch.randn((rows, columns), generator=generator, dtype=torch.float64, device="cpu")
