"""Lower bounds over a ball on linear functions of one model's scores.

They are exact for a linear model. For a ReLU network each unit that can change sign is replaced
by a line: its chord where it counts against the bound, and a line through 0 where it counts for it.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hbounds.adversary.threat import Threat
from hbounds.hypotheses.norms import Ball
from hbounds.interval import Interval
from hbounds.tensors import product

# A margin is certified only if it clears this share of the largest sum that goes into a score.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Neighbourhood:
    """A model's first layer around n points: `centre` [n, k] + z·`weight`ᵀ, for z in `ball`.

    `outer` is the second layer, [c, k], and is absent for a linear model. A margin up to
    `rounding`, [n], may be a tie in exact arithmetic.
    """

    centre: Tensor
    weight: Tensor
    outer: Tensor | None
    ball: Ball
    rounding: Tensor

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> "Neighbourhood":
        """Of an `AffineStack` of one cell."""
        outer = None if (second := model.second_layer()) is None else second[0]
        centre = model.first_layer(x[None])[0].contiguous()
        weight = model.scaled_weight(threat.radii)[0]
        size = (
            x.abs().amax(-1) * _widest_row(model.parameters["weight"][0])
            + threat.gamma * _widest_row(weight)
            + model.parameters["bias"].abs().max()
        )
        rounding = _ROUNDING * size * (1 if outer is None else _widest_row(outer))
        return cls(centre, weight, outer, threat.ball(x), rounding)

    def __getitem__(self, rows: Any) -> "Neighbourhood":
        ball, rounding = self.ball.take(rows), self.rounding[rows]
        by_index = isinstance(rows, Tensor) and rows.ndim == 1 and rows.dtype == torch.long
        centre = self.centre.index_select(0, rows) if by_index else self.centre[rows]
        return Neighbourhood(centre, self.weight, self.outer, ball, rounding)

    @property
    def moving(self) -> Tensor:
        """The coordinates of z that can move a score."""
        return self.weight.any(0).nonzero()[:, 0]

    def first_layer(self, z: Tensor) -> Tensor:
        return product(z, self.weight.T).add_(self.centre)

    def scores(self, z: Tensor) -> Tensor:
        """At one z for each point, [n, d] -> [n, c]."""
        first = self.first_layer(z)
        return first if self.outer is None else product(first.relu_(), self.outer.T)

    def ranges(self) -> Interval:
        """Of the first layer's outputs, [n, k]; exact."""
        fall, rise = (self.ball.support(sign * self.weight[None]) for sign in (-1, 1))
        return Interval(self.centre - fall, self.centre + rise)

    def lower_bounds(self, functions: Tensor) -> Tensor:
        """For each of j functions of the scores, [j, c] -> [n, j]."""
        height, slope = self.planes(functions[None])
        return height - self.ball.support(-slope)

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        """Below each of the `functions` [n or 1, j, c]: its height at 0, and its slope in z."""
        if self.outer is None:
            return torch.einsum("nc,njc->nj", self.centre, functions), functions @ self.weight
        weights = functions @ self.outer
        chord, lift = (part[:, None] for part in self.chords())
        slopes = weights * chord
        height = slopes @ self.centre[..., None] + weights.clamp(max=0) @ lift.mT
        return height[..., 0], slopes @ self.weight

    def chords(self) -> tuple[Tensor, Tensor]:
        """The slope and intercept of the line through a ReLU's two ends, [n, k] each."""
        low, high = self.ranges()
        low, high = low.clamp(max=0), high.clamp(min=0)
        chord = high / (high - low).clamp(min=1e-300)
        return chord, -low * chord


def _widest_row(matrix: Tensor) -> Tensor:
    return matrix.abs().sum(-1).max()
