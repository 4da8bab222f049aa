"""The threat model: the set of points to which an adversary may move a point x.

That set is {x + radii·z : ‖z‖ ≤ γ}, cut to the box `clip`. Attacks and certificates work on z, in
which the set is a plain ball of radius γ cut by a box around 0.
"""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from hbounds.core.interval import Interval
from hbounds.hypotheses.norms import BALLS, Ball

_ROUNDING = 1e-14  # relative to |x|: what float64 may leave of x + radii·(−x / radii)


@dataclass(frozen=True)
class Threat:
    """`radii` [d] scale each feature's move, with 0 for a fixed one. `clip` [2, d] bounds it."""

    norm: float
    gamma: float
    radii: Tensor | None = None
    clip: Tensor | None = None

    def to(self, *where: Any) -> "Threat":
        """With its tensors in another dtype or on another device."""
        radii = None if self.radii is None else self.radii.to(*where)
        clip = None if self.clip is None else self.clip.to(*where)
        return replace(self, radii=radii, clip=clip)

    def ball(self, x: Tensor) -> Ball:
        """The set of z at each point [..., d]. It holds 0, even for a point outside `clip`."""
        if self.clip is None:
            return BALLS[self.norm](self.gamma)
        low = self._unscaled(self.clip[0] - x).clamp(-self.gamma, 0)
        high = self._unscaled(self.clip[1] - x).clamp(0, self.gamma)
        return BALLS[self.norm](self.gamma, (low, high))

    def moved(self, x: Tensor, z: Tensor) -> Tensor:
        """x + radii·z."""
        return x + self._scaled(z)

    def nearest_origin(self, x: Tensor) -> Tensor:
        """A point [n, d] of each set near the origin: the nearest, unless the `radii` differ."""
        z = self.ball(x).project(self._unscaled(-x))
        nearest = self.moved(x, z)
        # All scores can tie at exactly 0, so a coordinate that reaches 0 must not miss it.
        reaches_zero = nearest.abs() <= _ROUNDING * x.abs()
        return nearest.masked_fill(reaches_zero, 0)

    def least_norm(self, x: Tensor) -> Interval:
        """The least ‖x'‖ over each point's set, [n, d] -> [n]: (‖x‖ − γ)₊ for a plain ball.

        Otherwise any point of the set gives an upper end, and any w of dual norm 1 a lower end,
        since ‖x'‖ ≥ w·x' ≥ w·x − max over z of (−w)·(radii·z).
        """
        ball = self.ball(x)
        if self.radii is None and self.clip is None:
            size = ball.size(x)[:, 0]
            return Interval.exact((size - self.gamma).clamp(min=0))

        nearest = self.nearest_origin(x)
        upper = ball.size(nearest)[:, 0]

        dual_unit_ball = BALLS[ball.dual_order](1.0)
        w = dual_unit_ball.steepest(nearest)
        largest_fall = ball.support(-self._scaled(w)[:, None])[:, 0]
        lower = (w * x).sum(-1) - largest_fall
        return Interval(lower.clamp(min=0), upper).checked("a ball's distance from the origin")

    def greatest_norm(self, x: Tensor) -> Tensor:
        """‖x‖ + γ·max(radii), [n]: at least the largest ‖x'‖ over each point's set."""
        largest_radius = 1.0 if self.radii is None else self.radii.max()
        return BALLS[self.norm].size(x)[:, 0] + self.gamma * largest_radius

    def _scaled(self, z: Tensor) -> Tensor:
        return z if self.radii is None else self.radii * z

    def _unscaled(self, move: Tensor) -> Tensor:
        """The z that gives this move of x, with 0 for a fixed feature."""
        if self.radii is None:
            return move
        return (move / self.radii).masked_fill(self.radii == 0, 0)
