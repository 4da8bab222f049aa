"""The target loss: what a prediction gains on each label, and so what an error costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hbounds.interval import Interval
from hbounds.theory.setting import ScoreRange

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Target:
    """The 0/1 loss, whose gain is the identity. Throughout, p is [n, c]."""

    name = "zero_one"

    def gain(self, p: Any) -> Any:
        """What predicting each label saves of the `stake`, [n, c]."""
        return p

    def stake(self, p: Any) -> Any:
        """The conditional risk of a prediction that is robust for no label, [n]."""
        return 0 * p[..., 0] + 1

    def conditional_risk(self, p: Tensor, predicted: Tensor, robust: Any = 1.0) -> Tensor:
        """[..., n], where `robust` is 1 if `predicted` [..., n] survives the adversary."""
        gain = self.gain(p).expand(*predicted.shape, -1).gather(-1, predicted[..., None])
        return self.stake(p) - gain[..., 0] * robust

    def regrets(self, p: Tensor) -> Tensor:
        """The conditional regret of predicting each label, [n, c]."""
        return self.gain(p).amax(-1, keepdim=True) - self.gain(p)

    def constant_risk(self, p: Any) -> float:
        """Of the best constant prediction."""
        return float(self.stake(p).mean() - self.gain(p).mean(0).max())

    def minimum(self, p: Tensor, ranges: ScoreRange) -> Interval:
        """Lemmas 3 and 11, [n]. Where all scores are 0 the last label wins, and none is robust."""
        stake, gain = self.stake(p), self.gain(p)
        free = stake - gain.amax(-1)
        if ranges.constant is None:
            return Interval(free, stake)
        stuck = stake if ranges.adversarial else stake - gain[:, -1]
        return Interval(
            *(free.where(end > 0, stuck) for end in (ranges.over_ball.hi, ranges.over_ball.lo))
        )


ZERO_ONE = Target()
