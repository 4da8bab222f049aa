"""The target loss: what a model decides from its scores, and what that gains on each label."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from hbounds.core.interval import Interval
from hbounds.core.score_range import ScoreRange
from hbounds.losses.base import margin, predict

if TYPE_CHECKING:
    from torch import Tensor

_FAR = 30  # a lead past which a soft decision's slopes would turn subnormal, and slow to work with


@dataclass(frozen=True, eq=False)
class Target:
    """Action k on label y costs `costs[y, k]`; without them it is the 0/1 loss.

    A model has a score for each label, and then for each of the further `actions`. Throughout, p
    is [n, outcomes], as an array or a tensor: the labels' probabilities, and then the chance that
    each of the `experts` is right. A `decision` is what `decide` gives, and names so many `picks`.
    """

    name: str = "zero_one"
    costs: np.ndarray | None = None
    actions: tuple[str, ...] = ()
    experts: int = 0
    picks: int = 1

    @classmethod
    def of_costs(cls, name: str, costs: np.ndarray, actions: Sequence[str] = ()) -> Target:
        plain = np.array_equal(costs, 1 - np.eye(len(costs)))
        return cls(name, None if plain else costs, tuple(actions))

    @classmethod
    def of_weights(cls, name: str, weights: Sequence[float] | np.ndarray) -> Target:
        return cls.of_costs(name, np.asarray(weights)[:, None] * (1 - np.eye(len(weights))))

    @classmethod
    def balanced(cls, p: np.ndarray, repeats: Sequence[float] = ()) -> Target:
        return cls.of_weights("balanced", balancing_weights(p, repeats))

    @classmethod
    def abstaining(cls, classes: int, cost: float) -> Target:
        costs = np.column_stack([1 - np.eye(classes), np.full(classes, cost)])
        return cls("abstain", costs, ("abstain",))

    @classmethod
    def deferring(cls, classes: int, experts: Sequence[str], costs: Sequence[float]) -> Target:
        """Deferring costs 1 on any label, of which a right expert gives back all but the fee."""
        refunds = np.pad(np.diag(np.subtract(costs, 1)), ((0, 0), (classes, 0)))
        matrix = np.vstack([1 - np.eye(classes, classes + len(experts)), refunds])
        return cls("defer", matrix, tuple(experts), len(experts))

    @property
    def is_zero_one(self) -> bool:
        """Under whatever name."""
        return self.costs is None and self.picks == 1

    def labels(self, p: Any) -> Any:
        """The labels' part of p."""
        return p[..., : p.shape[-1] - self.experts]

    def corners(self, classes: int) -> np.ndarray:
        """Every p that leaves nothing to chance."""
        right = list(product((0.0, 1.0), repeat=self.experts))
        return np.array([[*label, *some] for label in np.eye(classes) for some in right])

    def decide(self, scores: Any) -> Tensor:
        """The action of the top score, [..., outputs] -> [...]."""
        return predict(scores)

    def margin(self, scores: Tensor, decision: Tensor) -> Tensor:
        """What must stay positive for the decision to stand."""
        return margin(scores, decision)

    def taken(self, values: Any, decision: Any) -> Any:
        """The `values` [n, outputs] of the actions that are taken, and 0 for the others."""
        return values * (_like(values, np.arange(values.shape[-1])) == decision[..., None])

    def wavering(self, scores: Tensor) -> Tensor:
        """How much a soft decision turns on each score, [..., n, outputs]."""
        turns = (scores - scores.amax(-1, keepdim=True)).clamp_(min=-_FAR).exp_()
        return turns.div_(turns.sum(-1, keepdim=True))

    def soft_slopes(self, scores: Tensor, gain: Tensor) -> Tensor:
        """In the scores, of the risk of a decision that is soft at the scale of 1."""
        turns = self.wavering(scores)
        usual = (turns * gain).sum(-1, keepdim=True) / turns.sum(-1, keepdim=True).clamp(min=1e-30)
        return turns * (usual - gain)

    def earned(self, p: Any, decision: Any) -> Any:
        """What the decision saves of the `stake`, [..., n]."""
        return self.of_taken(self.gain(p), decision)

    def of_taken(self, values: Any, decision: Any) -> Any:
        """The sum of the `taken` values, [..., n]."""
        if isinstance(values, np.ndarray):
            return values[np.arange(len(values)), np.asarray(decision)]
        return values.expand(*decision.shape, -1).gather(-1, decision[..., None])[..., 0]

    def over_actions(self, p: Any) -> Any:
        """From a weight for each label, one for each score: 0 for the further actions."""
        classes = p.shape[-1]
        return p @ _like(p, np.eye(classes, classes + len(self.actions))) if self.actions else p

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
        return self.gain(p) if weighted else self.over_actions(self.labels(p))

    def conditional_risk(self, p: Any, decision: Any, robust: Any = 1.0) -> Any:
        """[..., n], where `robust` is 1 if the decision survives the adversary."""
        return self.stake(p) - self.earned(p, decision) * robust

    def regret(self, p: Tensor, decision: Tensor) -> Tensor:
        return self.earned(p, self.decide(self.gain(p))) - self.earned(p, decision)

    def constant_risks(self, p: Any) -> list[float]:
        """Of always taking each action alone."""
        return (self.stake(p).mean() - self.gain(p).mean(0)).tolist()

    def best_constant(self, risks: Sequence[float]) -> float:
        """The risk of the best constant decision, from the `constant_risks`."""
        return float(min(risks))

    def constant_risk(self, p: Any) -> float:
        return self.best_constant(self.constant_risks(p))

    def minimum(self, p: Tensor, ranges: ScoreRange) -> Interval:
        """Lemmas 3 and 11, [n]. Where all scores are 0 the last label wins, and none is robust."""
        stake, gain = self.stake(p), self.gain(p)
        free = self.conditional_risk(p, self.decide(gain))
        if ranges.constant is None:
            return Interval(free, stake)
        stuck = stake if ranges.adversarial else self.conditional_risk(p, self.decide(0 * gain))
        return Interval(
            *(free.where(end > 0, stuck) for end in (ranges.over_ball.hi, ranges.over_ball.lo))
        )


class TopK(Target):
    """An error where the label is not among the `picks` highest scores."""

    def decide(self, scores: Any) -> Tensor:
        """[..., classes] -> [..., picks], from the highest down. Ties go to the highest index."""
        import torch

        flipped = torch.as_tensor(scores).flip(-1)
        order = flipped.argsort(dim=-1, descending=True, stable=True)
        return flipped.shape[-1] - 1 - order[..., : self.picks]

    def margin(self, scores: Tensor, decision: Tensor) -> Tensor:
        others = scores.scatter(-1, decision, -np.inf)
        return scores.gather(-1, decision).amin(-1) - others.amax(-1)

    def taken(self, values: Any, decision: Any) -> Any:
        return sum(Target.taken(self, values, decision[..., place]) for place in range(self.picks))

    def of_taken(self, values: Any, decision: Any) -> Any:
        return sum(Target.of_taken(self, values, decision[..., k]) for k in range(self.picks))

    def wavering(self, scores: Tensor) -> Tensor:
        lead = scores - scores.topk(self.picks + 1).values[..., -2:].mean(-1, keepdim=True)
        tail = lead.abs_().mul_(-2).clamp_(min=-_FAR).sigmoid_()
        return tail * (1 - tail)

    def best_constant(self, risks: Sequence[float]) -> float:
        return max(0.0, float(1 - sum(1 - risk for risk in sorted(risks)[: self.picks])))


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
