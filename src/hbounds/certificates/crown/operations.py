"""Each operation that certificates cover, with its interval rule and its backward rule.

Values are [n, …], where … is the shape for a batch of one row. `weights` [n or 1, k, …] are k
linear functions of a value. A backward rule gives, for each, a function of the inputs that lies
below it: weights for each input, and a constant [n or 1, k].
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.func import vjp, vmap
from torch.nn.functional import pad

from hbounds.core.interval import Interval


def dot(weights: Tensor, values: Tensor) -> Tensor:
    """[n or 1, k, …] with [n or 1, …] -> [n, k]."""
    return torch.einsum("nki,ni->nk", weights.flatten(2), values.flatten(1))


def relu_chord(given: Interval) -> tuple[Tensor, Tensor]:
    """The slope and intercept of the line through ReLU's values at both ends of a range.

    The slope lies in [0, 1] even where the ends are equal, or cross by a rounding step.
    """
    low = given.lo.clamp(max=0)
    high = given.hi.clamp(min=0)
    slope = high / (high - low).clamp(min=torch.finfo(low.dtype).tiny)
    return slope, -low * slope


class Operation:
    affine: ClassVar[bool] = False

    def __call__(self, *values: Tensor) -> Tensor:
        raise NotImplementedError

    def interval(self, *ranges: Interval) -> Interval:
        """For an operation that never falls as an input rises."""
        return Interval(*(self(*ends) for ends in zip(*ranges, strict=True)))

    def backward(
        self, weights: Tensor, ranges: Sequence[Interval], slopes: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor]:
        raise NotImplementedError

    def loose(self, given: Interval) -> Tensor | None:
        """The inputs whose ranges shape its relaxation, as a mask."""
        return None


class Rearranged(Operation):
    """A `function` of rows whose outputs are sums of inputs, with no negative weight."""

    affine = True

    def __init__(self, function: Callable[..., Tensor], zeros: Sequence[Tensor]) -> None:
        self.function, self.zeros = function, zeros

    def __call__(self, *values: Tensor) -> Tensor:
        return vmap(self.function)(*values)

    @cached_property
    def _at_zero(self) -> Any:
        return vjp(self.function, *self.zeros)

    def backward(
        self, weights: Tensor, ranges: Sequence[Interval], slopes: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor]:
        offset, transposed = self._at_zero
        parts = vmap(transposed)(weights.flatten(0, 1))
        return [part.unflatten(0, weights.shape[:2]) for part in parts], dot(weights, offset[None])


class Affine(Rearranged):
    """Any affine one. With its constants' `magnitudes`, all weights of an input have one sign."""

    def __init__(
        self,
        function: Callable[..., Tensor],
        magnitudes: Callable[..., Tensor],
        zeros: Sequence[Tensor],
    ) -> None:
        super().__init__(function, zeros)
        self.magnitudes = magnitudes

    def interval(self, *ranges: Interval) -> Interval:
        centre, offset = self(*((lo + hi) / 2 for lo, hi in ranges)), self.magnitudes(*self.zeros)
        radius: Any = 0
        for place, (lo, hi) in enumerate(ranges):
            given = [*self.zeros[:place], (hi - lo) / 2, *self.zeros[place + 1 :]]
            axes = tuple(0 if other == place else None for other in range(len(ranges)))
            radius = radius + (vmap(self.magnitudes, axes)(*given) - offset).abs()
        return Interval(centre - radius, centre + radius)


class Relu(Operation):
    """Above, a unit that can change sign has its chord; below, a line through 0.

    That has any of the `slopes` in [0, 1]; without them 0 or 1, whichever is nearer.
    """

    def __call__(self, *values: Tensor) -> Tensor:
        return values[0].relu()

    def loose(self, given: Interval) -> Tensor:
        return (given.lo < 0) & (given.hi > 0)

    @staticmethod
    def nearest(given: Interval) -> Tensor:
        return (given.hi > -given.lo).to(given.lo)[:, None]

    def backward(
        self, weights: Tensor, ranges: Sequence[Interval], slopes: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor]:
        (given,) = ranges
        above, intercept = relu_chord(given)
        below = self.nearest(given)
        if slopes is not None:
            below = slopes.where(self.loose(given)[:, None], below)
        negative = weights.clamp(max=0)
        on_inputs = (weights * below).addcmul_(negative, above[:, None] - below)
        return [on_inputs], dot(negative, intercept)


class MaxPool(Operation):
    """`windows` [outputs, size] has places in the flattened input, with its length for padding.

    Below is the input with the highest lower end. For the line above, let x be the input with the
    highest upper end, and t at least every other input. The maximum is at most t + ReLU(x − t).
    """

    def __init__(self, windows: Tensor, shape: torch.Size) -> None:
        self.windows, self.shape = windows, shape

    def _gathered(self, values: Tensor) -> Tensor:
        return pad(values.flatten(1), (0, 1), value=-math.inf)[:, self.windows]

    def __call__(self, *values: Tensor) -> Tensor:
        return self._gathered(values[0]).amax(-1).unflatten(1, self.shape)

    def loose(self, given: Interval) -> Tensor:
        return given.lo < given.hi

    def backward(
        self, weights: Tensor, ranges: Sequence[Interval], slopes: Tensor | None
    ) -> tuple[Sequence[Tensor], Tensor]:
        (given,) = ranges
        low = self._gathered(given.lo)
        high = self._gathered(given.hi)
        x_high, x_place = high.max(-1, keepdim=True)
        x_low = low.gather(-1, x_place)
        others = high.scatter(-1, x_place, -math.inf).amax(-1, keepdim=True)
        t = others.maximum(x_low)
        slope, lift = relu_chord(Interval(x_low - t, x_high - t))
        intercept = t + lift - slope * t

        weights = weights.flatten(2).expand(len(low), -1, -1)
        negative = weights.clamp(max=0)
        from_below = self._scattered(weights - negative, low.argmax(-1, keepdim=True), given)
        from_above = self._scattered(negative * slope.mT, x_place, given)
        return [from_below + from_above], dot(negative, intercept)

    def _scattered(self, weights: Tensor, chosen: Tensor, given: Interval) -> Tensor:
        """Weights of the outputs [n, k, outputs], on the input that is `chosen` in each window."""
        places = self.windows.expand(len(chosen), -1, -1).gather(-1, chosen).mT
        shape = given.lo.shape[1:]
        zeros = weights.new_zeros(*weights.shape[:2], shape.numel())
        return zeros.scatter_add(2, places.expand_as(weights), weights).unflatten(2, shape)
