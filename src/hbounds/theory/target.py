"""The target loss: what a prediction gains on each label, and so what an error costs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hbounds.interval import Interval
from hbounds.theory.setting import ScoreRange

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Target:
    """Predicting k on label y costs `costs[y, k]`; without them it is the 0/1 loss.

    Throughout, p is [n, c], as an array or a tensor.
    """

    name: str = "zero_one"
    costs: np.ndarray | None = None

    @classmethod
    def of_costs(cls, name: str, costs: np.ndarray) -> Target:
        return cls(name, None if np.array_equal(costs, 1 - np.eye(len(costs))) else costs)

    @classmethod
    def of_weights(cls, name: str, weights: Sequence[float] | np.ndarray) -> Target:
        return cls.of_costs(name, np.asarray(weights)[:, None] * (1 - np.eye(len(weights))))

    @classmethod
    def balanced(cls, p: np.ndarray, repeats: Sequence[float] = ()) -> Target:
        return cls.of_weights("balanced", balancing_weights(p, repeats))

    @property
    def plain(self) -> bool:
        """Whether it is the 0/1 loss, under whatever name."""
        return self.costs is None

    def gain(self, p: Any) -> Any:
        """What predicting each label saves of the `stake`, [n, c]."""
        if self.costs is None:
            return p
        return _times(p, self.costs.max(1, keepdims=True) - self.costs)

    def stake(self, p: Any) -> Any:
        """The conditional risk of a prediction that is robust for no label, [n]."""
        return 0 * p[..., 0] + 1 if self.costs is None else _times(p, self.costs.max(1))

    def mass(self, p: Any, weighted: bool) -> Any:
        """What a surrogate weighs each label by. In its `weighted` form that is the gain."""
        return self.gain(p) if weighted else p

    def conditional_risk(self, p: Tensor, predicted: Tensor, robust: Any = 1.0) -> Tensor:
        """[..., n], where `robust` is 1 if `predicted` [..., n] survives the adversary."""
        gain = self.gain(p).expand(*predicted.shape, -1).gather(-1, predicted[..., None])
        return self.stake(p) - gain[..., 0] * robust

    def regrets(self, p: Tensor) -> Tensor:
        """The conditional regret of predicting each label, [n, c]."""
        gain = self.gain(p)
        return gain.amax(-1, keepdim=True) - gain

    def constant_risks(self, p: Any) -> list[float]:
        """Of always predicting each label."""
        return (self.stake(p).mean() - self.gain(p).mean(0)).tolist()

    def constant_risk(self, p: Any) -> float:
        """Of the best constant prediction."""
        return min(self.constant_risks(p))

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


def balancing_weights(p: np.ndarray, repeats: Sequence[float] = ()) -> np.ndarray:
    """Those that make the error the mean over the classes that occur among these points.

    In one fold of several, each class counts as often as it `repeats`, and the mean is over the
    classes that occur in any fold.
    """
    counts, shares = np.array(repeats) if repeats else p.any(0), p.mean(0)
    return counts / np.where(shares > 0, shares * np.count_nonzero(counts), np.inf)


def _times(p: Any, matrix: np.ndarray) -> Any:
    return p @ (matrix if isinstance(p, np.ndarray) else p.new_tensor(matrix))


ZERO_ONE = Target()
