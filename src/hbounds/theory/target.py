"""The target loss: what a model decides from its scores, and what that gains on each label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hbounds.interval import Interval
from hbounds.losses.base import margin, predict
from hbounds.theory.setting import ScoreRange

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, eq=False)
class Target:
    """Action k on label y costs `costs[y, k]`; without them it is the 0/1 loss.

    A model has a score for each action, and the first actions are the labels. Throughout, p is
    [n, labels], as an array or a tensor, and a `decision` is what `decide` gives.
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
    def is_zero_one(self) -> bool:
        """Under whatever name."""
        return self.costs is None

    def outputs(self, classes: int) -> int:
        """How many scores a model has."""
        return classes if self.costs is None else self.costs.shape[1]

    def decide(self, scores: Any) -> Tensor:
        """The action of the top score, [..., outputs] -> [...]."""
        return predict(scores)

    def margin(self, scores: Tensor, decision: Tensor) -> Tensor:
        """What must stay positive for the decision to stand."""
        return margin(scores, decision)

    def taken(self, values: Any, decision: Any) -> Any:
        """The `values` [n, outputs] of the actions that are taken, and 0 for the others."""
        return values * (_like(values, np.arange(values.shape[-1])) == decision[..., None])

    def earned(self, p: Any, decision: Any) -> Any:
        """What the decision saves of the `stake`, [..., n]."""
        return self.taken(self.gain(p), decision).sum(-1)

    def over_actions(self, p: Any) -> Any:
        """Weights of the labels, with 0 for each further action."""
        shape = p.shape[-1], self.outputs(p.shape[-1])
        return p if shape[0] == shape[1] else p @ _like(p, np.eye(*shape))

    def gain(self, p: Any) -> Any:
        """What each action saves of the `stake`, [n, outputs]."""
        if self.costs is None:
            return p
        return p @ _like(p, self.costs.max(1, keepdims=True) - self.costs)

    def stake(self, p: Any) -> Any:
        """The conditional risk of a prediction that is robust for no label, [n]."""
        return 0 * p[..., 0] + 1 if self.costs is None else p @ _like(p, self.costs.max(1))

    def mass(self, p: Any, weighted: bool) -> Any:
        """What a surrogate weighs each score's label by. In its `weighted` form, the gain."""
        return self.gain(p) if weighted else self.over_actions(p)

    def conditional_risk(self, p: Any, decision: Any, robust: Any = 1.0) -> Any:
        """[..., n], where `robust` is 1 if the decision survives the adversary."""
        return self.stake(p) - self.earned(p, decision) * robust

    def regrets(self, p: Tensor, adversarial: bool = False) -> Tensor:
        """Of each option at a point: each action and, under an adversary, being robust for none."""
        from torch.nn.functional import pad

        gain = self.gain(p)
        return gain.amax(-1, keepdim=True) - pad(gain, (0, int(adversarial)))

    def constant_risks(self, p: Any) -> list[float]:
        """Of always taking each action."""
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


def _like(p: Any, array: np.ndarray) -> Any:
    return array if isinstance(p, np.ndarray) else p.new_tensor(array)


ZERO_ONE = Target()
