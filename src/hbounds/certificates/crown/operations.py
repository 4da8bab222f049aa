"""The operations that certificates cover, each with its interval rule and its backward rule.

A value is [n, …], for n rows, where … is its shape in a batch of one row. Say that an operation
computes v = g(x₁, x₂, …), and that each input x_i lies in a range [l_i, u_i].

The *interval rule* gives a range that holds v.

The *backward rule* takes k linear functions of v, as `weights` A [n or 1, k, …]. For each it gives
weights A_i on the inputs, and a constant b [n or 1, k], such that

    A·v ≥ Σ_i A_i·x_i + b    whenever every x_i is in its range.

For an affine g that is an equality. Any other g is put between two lines. A positive weight then
takes the line below, and a negative weight the line above.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor
from torch.func import vjp, vmap
from torch.nn.functional import pad

from hbounds.core.interval import Interval


@dataclass(frozen=True)
class Line:
    """x ↦ slope·x + intercept, entry by entry."""

    slope: Tensor
    intercept: Tensor


def relu_chord(given: Interval) -> Line:
    """The line through ReLU's values at both ends of a range [l, u]. On it, ReLU is not above that.

    For l < 0 < u the slope is u/(u − l), and the intercept is −l·u/(u − l). For l ≥ 0 the line is
    x, and for u ≤ 0 it is 0. The slope stays in [0, 1] even if rounding has made the ends cross.
    """
    low = given.lo.clamp(max=0)
    high = given.hi.clamp(min=0)
    slope = high / (high - low).clamp(min=torch.finfo(low.dtype).tiny)
    return Line(slope, -low * slope)


def dot(weights: Tensor, values: Tensor) -> Tensor:
    """Apply k linear functions to a value: [n or 1, k, …] and [n or 1, …] -> [n, k]."""
    return torch.einsum("nki,ni->nk", weights.flatten(2), values.flatten(1))


class Operation:
    """A subclass gives its value and both rules. The base class stands for the row itself."""

    affine: ClassVar[bool] = False

    def __call__(self, *values: Tensor) -> Tensor:
        raise NotImplementedError

    def interval(self, *ranges: Interval) -> Interval:
        raise NotImplementedError

    def backward(
        self, weights: Tensor, ranges: Sequence[Interval], alpha: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor]:
        """The weights A_i on each input, and the constant b. Only a ReLU has a use for `alpha`."""
        raise NotImplementedError

    def unstable(self, given: Interval) -> Tensor:
        """A mask of the first input's entries whose narrower range would give better lines."""
        return torch.zeros_like(given.lo, dtype=torch.bool)


class Affine(Operation):
    """v = Σ_i W_i·x_i + c: a linear layer, a convolution, a batch norm, a difference.

    No W_i is ever formed. `function` computes v for one row, and `zeros` holds a 0 for each of its
    inputs. `with_magnitudes` is the same function with its constants made positive, so that its
    weights on an input are |W_i|, or all −|W_i|.
    """

    affine = True

    def __init__(
        self,
        function: Callable[..., Tensor],
        with_magnitudes: Callable[..., Tensor],
        zeros: Sequence[Tensor],
    ) -> None:
        self.function = function
        self.with_magnitudes = with_magnitudes
        self.zeros = zeros

    def __call__(self, *values: Tensor) -> Tensor:
        return vmap(self.function)(*values)

    def interval(self, *ranges: Interval) -> Interval:
        """The value at the ranges' middles, ± Σ_i |W_i|·(u_i − l_i)/2."""
        centre = self(*((given.lo + given.hi) / 2 for given in ranges))
        half_width = sum(
            self._by_magnitudes(place, (given.hi - given.lo) / 2)
            for place, given in enumerate(ranges)
        )
        return Interval(centre - half_width, centre + half_width)

    def backward(
        self, weights: Tensor, ranges: Sequence[Interval], alpha: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor]:
        """A_i = A·W_i and b = A·c. Autograd applies the transposes."""
        constant, apply_transposes = self._at_zero
        on_inputs = vmap(apply_transposes)(weights.flatten(0, 1))
        on_inputs = [part.unflatten(0, weights.shape[:2]) for part in on_inputs]
        return on_inputs, dot(weights, constant[None])

    @cached_property
    def _at_zero(self) -> tuple[Tensor, Callable[..., Sequence[Tensor]]]:
        constant, apply_transposes, *_ = vjp(self.function, *self.zeros)
        return constant, apply_transposes

    def _by_magnitudes(self, place: int, x: Tensor) -> Tensor:
        """|W_i|·x for the input i at this place, and an x [n, …] that is nowhere negative."""

        def with_others_at_zero(value: Tensor) -> Tensor:
            return self.with_magnitudes(*self.zeros[:place], value, *self.zeros[place + 1 :])

        constant = self.with_magnitudes(*self.zeros)
        return (vmap(with_others_at_zero)(x) - constant).abs()


class IncreasingAffine(Affine):
    """An affine operation with no negative weight: a reshaping, a padding, a sum, a mean.

    Its backward rule is that of any affine one.
    """

    def __init__(self, function: Callable[..., Tensor], zeros: Sequence[Tensor]) -> None:
        super().__init__(function, function, zeros)

    def interval(self, *ranges: Interval) -> Interval:
        """[g(l), g(u)]."""
        low = self(*(given.lo for given in ranges))
        high = self(*(given.hi for given in ranges))
        return Interval(low, high)


class ReluLayer(Operation):
    """v = max(x, 0). A unit is stable, and equals x or 0, unless l < 0 < u. Then

    α·x ≤ v ≤ u·(x − l)/(u − l)    for any α in [0, 1].
    """

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].relu()

    def interval(self, *ranges: Interval) -> Interval:
        (given,) = ranges
        return Interval(given.lo.relu(), given.hi.relu())

    def backward(
        self, weights: Tensor, ranges: Sequence[Interval], alpha: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor]:
        """`alpha` [n, k, …] has a slope for each function and unit. Stable units ignore theirs."""
        (given,) = ranges
        above = relu_chord(given)
        slope_below = self.default_alpha(given)
        if alpha is not None:
            slope_below = alpha.where(self.unstable(given)[:, None], slope_below)
        # Every weight takes the slope below, and a negative one the rest of the slope above too.
        negative = weights.clamp(max=0)
        on_input = (weights * slope_below).addcmul_(negative, above.slope[:, None] - slope_below)
        return [on_input], dot(negative, above.intercept)

    def unstable(self, given: Interval) -> Tensor:
        return (given.lo < 0) & (given.hi > 0)

    @staticmethod
    def default_alpha(given: Interval) -> Tensor:
        """CROWN's choice, [n, 1, …]: 1 if u > −l, and else 0. It leaves the least area between."""
        return (given.hi > -given.lo).to(given.lo)[:, None]


class MaxPool(Operation):
    """v = the largest of a window of inputs.

    The line below is the input with the highest l. For the line above, let x be the input with the
    highest u, and let t be the larger of x's own l and all the other inputs' u. Then

        v ≤ max(x, t) = t + relu(x − t) ≤ t + that ReLU's chord.

    `windows` [outputs, window] holds places in the flattened input, and that input's length where
    a window reaches into the padding. `shape` is the output's.
    """

    def __init__(self, windows: Tensor, shape: torch.Size) -> None:
        self.windows = windows
        self.shape = shape

    def __call__(self, *values: Tensor) -> Tensor:
        return self._in_windows(values[0]).amax(-1).unflatten(1, self.shape)

    def interval(self, *ranges: Interval) -> Interval:
        (given,) = ranges
        return Interval(self(given.lo), self(given.hi))

    def backward(
        self, weights: Tensor, ranges: Sequence[Interval], alpha: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor]:
        (given,) = ranges
        low = self._in_windows(given.lo)
        high = self._in_windows(given.hi)
        place_below = low.argmax(-1, keepdim=True)

        x_high, place_above = high.max(-1, keepdim=True)
        x_low = low.gather(-1, place_above)
        others_high = high.scatter(-1, place_above, -math.inf).amax(-1, keepdim=True)
        t = others_high.maximum(x_low)
        chord = relu_chord(Interval(x_low - t, x_high - t))
        above = Line(chord.slope, t + chord.intercept - chord.slope * t)  # [n, outputs, 1]

        weights = weights.flatten(2).expand(len(low), -1, -1)
        negative = weights.clamp(max=0)
        positive = weights - negative
        from_below = self._onto_inputs(positive, place_below, given.lo.shape[1:])
        from_above = self._onto_inputs(negative * above.slope.mT, place_above, given.lo.shape[1:])
        return [from_below + from_above], dot(negative, above.intercept)

    def unstable(self, given: Interval) -> Tensor:
        return given.lo < given.hi

    def _in_windows(self, values: Tensor) -> Tensor:
        """[n, …] -> [n, outputs, window], with −∞ in the padding."""
        return pad(values.flatten(1), (0, 1), value=-math.inf)[:, self.windows]

    def _onto_inputs(self, weights: Tensor, chosen: Tensor, input_shape: torch.Size) -> Tensor:
        """Move the weights [n, k, outputs] onto each window's `chosen` input, [n, outputs, 1]."""
        places = self.windows.expand(len(chosen), -1, -1).gather(-1, chosen).mT
        zeros = weights.new_zeros(*weights.shape[:2], input_shape.numel())
        return zeros.scatter_add(2, places.expand_as(weights), weights).unflatten(2, input_shape)
