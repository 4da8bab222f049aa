"""Lower bounds over a ball on linear functions of one model's scores.

They are exact for a linear model. For a ReLU network each unit that can change sign is replaced
by a line: its chord where it counts against the bound, and a line through 0 where it counts for it.
"""

from dataclasses import dataclass

from torch import Tensor

from hbounds.adversary.threat import Threat
from hbounds.hypotheses.layers import AffineStack, ReluStack
from hbounds.hypotheses.norms import Ball
from hbounds.interval import Interval


@dataclass(frozen=True)
class Neighbourhood:
    """A model's first layer around n points: `centre` [n, k] + z·`weight`ᵀ, for z in `ball`.

    `outer` is the second layer, [c, k], and is absent for a linear model.
    """

    centre: Tensor
    weight: Tensor
    outer: Tensor | None
    ball: Ball

    @classmethod
    def of(cls, model: AffineStack, x: Tensor, threat: Threat) -> "Neighbourhood":
        outer = model.second_layer()[0] if isinstance(model, ReluStack) else None
        centre = model.first_layer(x[None])[0].contiguous()
        return cls(centre, model.reached_weight(threat.reach)[0], outer, threat.ball(x))

    def __getitem__(self, rows: Tensor) -> "Neighbourhood":
        return Neighbourhood(self.centre[rows], self.weight, self.outer, self.ball.take(rows))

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
