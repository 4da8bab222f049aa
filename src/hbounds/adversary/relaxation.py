"""Lower bounds over a ball on linear functions of one model's scores.

They are exact for a linear model. For a ReLU network each unit that can change sign is replaced
by a line: its chord where it counts against the bound, and a line through 0 where it counts for it.
"""

from dataclasses import dataclass

import torch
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
        chord, lift = (part[:, None] for part in self._chords())
        slopes = weights * chord
        height = slopes @ self.centre[..., None] + weights.clamp(max=0) @ lift.mT
        return height[..., 0] - self.ball.support(-slopes @ self.weight)

    def refined(self, functions: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """For one function at each point, [n, c]: a lower bound, [n], and a z where it is attained.

        For a network, ascent on the lines' slopes approaches the best such bound, and z is where
        the relaxed function is least on average, which is a good start for an attack.
        """
        if self.outer is None:
            z = self.ball.steepest(-functions @ self.weight)
            return (functions * (self.centre + z @ self.weight.T)).sum(-1), z
        weights = functions @ self.outer
        chord, lift = self._chords()
        adjustable = ((weights > 0) & (lift > 0)).to(chord.dtype)
        height = (weights.clamp(max=0) * lift).sum(-1)
        slopes, best = chord, torch.full_like(height, -torch.inf)
        mean_z = self.centre.new_zeros(len(height), self.weight.shape[1])
        drift, scale = torch.zeros_like(chord), torch.zeros_like(chord)
        for step in range(steps + 1):
            z = self.ball.steepest(-(weights * slopes) @ self.weight)
            pre = self.centre + z @ self.weight.T
            best = best.maximum(height + (weights * slopes * pre).sum(-1))
            mean_z.lerp_(z, 2 / (step + 2))
            drift.lerp_(pre, 0.5), scale.lerp_(pre.abs(), 0.3)
            rate = 0.25 * (1 - step / (steps + 1)) ** 2
            slopes = (slopes + rate * adjustable * drift / (scale + 1e-300)).clamp(0, 1)
        return best, mean_z

    def _chords(self) -> tuple[Tensor, Tensor]:
        """The slope and intercept of the line through a ReLU's two ends, [n, k] each."""
        low, high = self.ranges()
        low, high = low.clamp(max=0), high.clamp(min=0)
        chord = high / (high - low).clamp(min=1e-300)
        return chord, -low * chord
