"""A ReLU network of one hidden layer, in which each unit that can change sign becomes a line.

That is its chord where it counts against the bound, and a line through 0 where it counts for it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.operations import relu_chord
from hbounds.certificates.interface import Certifier
from hbounds.certificates.linear import LinearCertifier, widest_row
from hbounds.core.interval import Interval
from hbounds.core.tensors import product


@dataclass(frozen=True)
class Relaxation(Certifier):
    """The scores are `outer` [c, k] of the ReLU of `centre` [n, k] + z·`weight`ᵀ."""

    centre: Tensor
    weight: Tensor
    outer: Tensor
    coupling: float  # the spectral norm of the weights, with each unit's of length 1

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        first, outer = LinearCertifier.of(model, x, threat), model.second_layer()[0]
        rounding = first.rounding * widest_row(outer)
        units = normalize(first.weight, eps=1e-30).nan_to_num(0.0, 0.0, 0.0)
        coupling = float(torch.linalg.matrix_norm(units, 2)) or 1.0
        return cls(first.ball, rounding, first.centre, first.weight, outer, coupling)

    @property
    def first(self) -> LinearCertifier:
        """Of the units' inputs."""
        return LinearCertifier(self.ball, self.rounding, self.centre, self.weight)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **vars(self.first[rows]))

    def scores(self, z: Tensor) -> Tensor:
        return product(self.first.scores(z).relu_(), self.outer.T)

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        weights = product(functions.flatten(0, 1), self.outer).unflatten(0, functions.shape[:2])
        chord, lift = self.chords
        slopes = weights * chord[:, None]
        height = (slopes * self.centre[:, None]).addcmul_(weights.clamp(max=0), lift[:, None])
        return height.sum(-1), product(slopes.flatten(0, 1), self.weight).unflatten(
            0, slopes.shape[:2]
        )

    def upper_bounds(self, functions: Tensor, lower: Tensor) -> Tensor:
        """The planes above and below are parallel, and a ball without a box is symmetric."""
        if self.ball.box:
            return super().upper_bounds(functions, lower)
        chord, lift = self.chords
        return lift.addcmul(chord, self.centre, value=2) @ (functions @ self.outer).T - lower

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
        return relu_chord(self.ranges())
