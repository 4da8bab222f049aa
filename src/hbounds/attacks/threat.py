"""What an adversary may do to a point."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from hbounds.core.interval import Interval
from hbounds.hypotheses.norms import BALLS, Ball


@dataclass(frozen=True)
class Threat:
    """It moves x to x + radii·z with ‖z‖ ≤ γ, and within `clip`.

    `radii` is [d], with 0 for a fixed column, and `clip` is [2, d].
    """

    norm: float
    gamma: float
    radii: Tensor | None = None
    clip: Tensor | None = None

    def to(self, *where: Any) -> "Threat":
        radii, clip = (None if t is None else t.to(*where) for t in (self.radii, self.clip))
        return replace(self, radii=radii, clip=clip)

    def ball(self, x: Tensor) -> Ball:
        """The set of z at each point. It always holds 0, even for a point outside `clip`."""
        if self.clip is None:
            return BALLS[self.norm](self.gamma)
        low, high = (self._in_z(side - x) for side in self.clip)
        return BALLS[self.norm](self.gamma, (low.clamp(-self.gamma, 0), high.clamp(0, self.gamma)))

    def moved(self, x: Tensor, z: Tensor) -> Tensor:
        return x + (z if self.radii is None else self.radii * z)

    def nearest_origin(self, x: Tensor) -> Tensor:
        """A point of each set near the origin: the nearest, unless the `radii` differ."""
        nearest = self.moved(x, self.ball(x).project_(self._in_z(-x)))
        return nearest.masked_fill(nearest.abs() <= 1e-14 * x.abs(), 0)

    def least_size(self, x: Tensor) -> Interval:
        """The least ‖x'‖ over each point's set, [n, d] -> [n]: (‖x‖ − γ)₊ for a plain ball."""
        ball = self.ball(x)
        if self.radii is None and self.clip is None:
            return Interval.exact((ball.size(x)[:, 0] - self.gamma).clamp(min=0))
        nearest = self.nearest_origin(x)
        # Any w of dual norm 1 shows that ‖x'‖ ≥ w·x' throughout the set.
        w = BALLS[ball.dual_order](1.0).steepest(nearest)
        scaled = w if self.radii is None else w * self.radii
        upper = ball.size(nearest)[:, 0]
        lower = (w * x).sum(-1) - ball.support(-scaled[:, None])[:, 0]
        return Interval(lower.clamp(min=0), upper).checked("a ball's distance from the origin")

    def greatest_size(self, x: Tensor) -> Tensor:
        """At least the largest ‖x'‖ over each point's set, [n]."""
        widest = 1.0 if self.radii is None else self.radii.max()
        return BALLS[self.norm].size(x)[:, 0] + self.gamma * widest

    def _in_z(self, move: Tensor) -> Tensor:
        return move if self.radii is None else (move / self.radii).masked_fill(self.radii == 0, 0)
