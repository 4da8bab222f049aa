"""What an adversary may do to a point."""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from hbounds.hypotheses.norms import BALLS, Ball
from hbounds.interval import Interval


@dataclass(frozen=True)
class Threat:
    """It moves x to x + reach·z with ‖z‖ ≤ γ, and within `clip`.

    `reach` is [d], with 0 for a fixed column, and `clip` is [2, d].
    """

    norm: float
    gamma: float
    reach: Tensor | None = None
    clip: Tensor | None = None

    def to(self, *where: Any) -> "Threat":
        reach, clip = (None if t is None else t.to(*where) for t in (self.reach, self.clip))
        return replace(self, reach=reach, clip=clip)

    def ball(self, x: Tensor) -> Ball:
        """The set of z at each point. It always holds 0, even for a point outside `clip`."""
        if self.clip is None:
            return BALLS[self.norm](self.gamma)
        low, high = (self._in_z(side - x) for side in self.clip)
        return BALLS[self.norm](self.gamma, (low.clamp(-self.gamma, 0), high.clamp(0, self.gamma)))

    def moved(self, x: Tensor, z: Tensor) -> Tensor:
        return x + (z if self.reach is None else self.reach * z)

    def least_size(self, x: Tensor) -> Interval:
        """The least ‖x'‖ over each point's set, [n, d] -> [n]: (‖x‖ − γ)₊ for a plain ball."""
        ball = self.ball(x)
        if self.reach is None and self.clip is None:
            return Interval.exact((ball.size(x)[:, 0] - self.gamma).clamp(min=0))
        nearest = self.moved(x, ball.project_(self._in_z(-x)))
        nearest = nearest.masked_fill(nearest.abs() <= 1e-14 * x.abs(), 0)
        # Any w of dual norm 1 shows that ‖x'‖ ≥ w·x' throughout the set.
        w = BALLS[ball.dual_order](1.0).steepest(nearest)
        reached = w if self.reach is None else w * self.reach
        upper = ball.size(nearest)[:, 0]
        lower = (w * x).sum(-1) - ball.support(-reached[:, None])[:, 0]
        return Interval(lower.clamp(min=0).minimum(upper), upper)

    def _in_z(self, move: Tensor) -> Tensor:
        return move if self.reach is None else (move / self.reach).masked_fill(self.reach == 0, 0)
