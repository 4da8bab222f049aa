"""Lower bounds over a ball on linear functions of one model's scores.

They are exact for a linear model. For a ReLU network each unit that can change sign is replaced
by a line: its chord where it counts against the bound, and a line through 0 where it counts for it.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from hbounds.adversary.threat import Threat
from hbounds.hypotheses.norms import Ball
from hbounds.interval import Interval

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

    def __getitem__(self, rows: Tensor) -> "Neighbourhood":
        ball, rounding = self.ball.take(rows), self.rounding[rows]
        return Neighbourhood(self.centre[rows], self.weight, self.outer, ball, rounding)

    def ranges(self) -> Interval:
        """Of the first layer's outputs, [n, k]; exact."""
        fall, rise = (self.ball.support(sign * self.weight[None]) for sign in (-1, 1))
        return Interval(self.centre - fall, self.centre + rise)

    def lower_bounds(self, functions: Tensor) -> Tensor:
        """For each of j functions of the scores, [j, c] -> [n, j]."""
        if self.outer is None:
            return self.centre @ functions.T - self.ball.support(-(functions @ self.weight)[None])
        weights = (functions @ self.outer)[None]
        chord, lift = (part[:, None] for part in self.chords())
        slopes = weights * chord
        height = slopes @ self.centre[..., None] + weights.clamp(max=0) @ lift.mT
        return height[..., 0] - self.ball.support(-slopes @ self.weight)

    def chords(self) -> tuple[Tensor, Tensor]:
        """The slope and intercept of the line through a ReLU's two ends, [n, k] each."""
        low, high = self.ranges()
        low, high = low.clamp(max=0), high.clamp(min=0)
        chord = high / (high - low).clamp(min=1e-300)
        return chord, -low * chord


def _widest_row(matrix: Tensor) -> Tensor:
    return matrix.abs().sum(-1).max()
