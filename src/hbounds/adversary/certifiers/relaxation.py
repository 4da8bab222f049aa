"""A ReLU network of one hidden layer, in which each unit that can change sign becomes a line.

That is its chord where it counts against the bound, and a line through 0 where it counts for it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from torch import Tensor

from hbounds.adversary.certifiers.interface import Certifier
from hbounds.adversary.certifiers.linear import LinearCertifier, widest_row
from hbounds.adversary.threat import Threat
from hbounds.interval import Interval
from hbounds.tensors import product


@dataclass(frozen=True)
class Relaxation(Certifier):
    """The scores are `outer` [c, k] of the ReLU of `centre` [n, k] + z·`weight`ᵀ."""

    centre: Tensor
    weight: Tensor
    outer: Tensor

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        first, outer = LinearCertifier.of(model, x, threat), model.second_layer()[0]
        rounding = first.rounding * widest_row(outer)
        return cls(first.ball, rounding, first.centre, first.weight, outer)

    @property
    def first(self) -> LinearCertifier:
        """Of the units' inputs."""
        return LinearCertifier(self.ball, self.rounding, self.centre, self.weight)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **vars(self.first[rows]))

    def scores(self, z: Tensor) -> Tensor:
        return product(self.first.scores(z).relu_(), self.outer.T)

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        weights = functions @ self.outer
        chord, lift = (part[:, None] for part in self.chords)
        slopes = weights * chord
        height = slopes @ self.centre[..., None] + weights.clamp(max=0) @ lift.mT
        return height[..., 0], slopes @ self.weight

    @property
    def influence(self) -> Tensor:
        return self.first.influence

    def ranges(self) -> Interval:
        """Of the units' inputs, [n, k]; exact."""
        fall, rise = (self.ball.support(sign * self.weight[None]) for sign in (-1, 1))
        return Interval(self.centre - fall, self.centre + rise)

    @cached_property
    def chords(self) -> tuple[Tensor, Tensor]:
        """The slope and intercept of the line through a ReLU's two ends, [n, k] each."""
        low, high = self.ranges()
        low, high = low.clamp(max=0), high.clamp(min=0)
        chord = high / (high - low).clamp(min=1e-300)
        return chord, -low * chord
