"""The target loss: what a model decides from its scores, and what that costs on each label.

Every target is written as a stake less a gain. At a point with the label distribution p,

    conditional risk = stake(p) − gain(p)[decision] · robust,

where `robust` is 1 if the decision survives the adversary and 0 if not. For the 0/1 loss the stake
is 1 and the gain is p. For a cost matrix L, the stake on label y is max_k L[y, k], and action k
gains the stake less L[y, k].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from hbounds.core.interval import Interval
from hbounds.core.score_range import ScoreRange
from hbounds.losses.base import margin, predict

if TYPE_CHECKING:
    from torch import Tensor

    from hbounds.targets.options.interface import OptionRegrets, PointSummary, Surrogate

# A soft decision takes no score to be further behind than this. Past it, the exponential's products
# would be subnormal numbers, with which a processor is very slow.
LARGEST_LEAD = 30


@dataclass(frozen=True, eq=False)
class Target:
    """Taking action k on label y costs `costs[y, k]`. Without costs it is the 0/1 loss.

    A model has a score for each label, and then one for each of the further `actions`, such as
    abstaining. It takes the action with the top score. A subclass may take the `picks` highest.

    Throughout, p is an array or a tensor [n, outcomes]: the labels' probabilities, and then the
    chance that each of the `experts` is right. A `decision` is what `decide` returns.
    """

    name: str = "zero_one"
    costs: np.ndarray | None = None
    actions: tuple[str, ...] = ()
    experts: int = 0
    picks: int = 1
    surrogate_shares: tuple[float, ...] = ()  # see `at_shares`

    takes_top_score: ClassVar[bool] = True
    balances_classes: ClassVar[bool] = False  # its weights come from the sample's class shares

    @classmethod
    def of_costs(cls, name: str, costs: np.ndarray, actions: Sequence[str] = ()) -> Self:
        """Costs that are those of the 0/1 loss give that loss, with all its theorems."""
        if np.array_equal(costs, 1 - np.eye(len(costs))):
            return cls(name)
        return cls(name, costs, tuple(actions))

    @classmethod
    def of_weights(cls, name: str, weights: Sequence[float] | np.ndarray) -> Self:
        """An error on label y costs `weights[y]`."""
        errors = 1 - np.eye(len(weights))
        return cls.of_costs(name, np.asarray(weights)[:, None] * errors)

    @property
    def weighs_labels(self) -> bool:
        """Whether the gains differ from p, so that the labels are not interchangeable."""
        return self.costs is not None

    @property
    def is_zero_one(self) -> bool:
        """Whether it equals the 0/1 loss, under whatever name."""
        return self.takes_top_score and not self.weighs_labels

    @property
    def largest_cost(self) -> float:
        return 1.0 if self.costs is None else float(self.costs.max())

    # Outcomes

    def labels(self, p: Any) -> Any:
        """The labels' part of p, [..., classes]."""
        classes = p.shape[-1] - self.experts
        return p[..., :classes]

    def corners(self, classes: int) -> np.ndarray:
        """Every p that leaves nothing to chance: one label, and each expert right or wrong."""
        verdicts = list(product((0.0, 1.0), repeat=self.experts))
        return np.array([[*label, *right] for label in np.eye(classes) for right in verdicts])

    def over_actions(self, weights: Any) -> Any:
        """[..., classes] -> [..., outputs], with 0 for each further action."""
        if not self.actions:
            return weights
        classes = weights.shape[-1]
        padding = np.eye(classes, classes + len(self.actions))
        return weights @ like(weights, padding)

    # The decision

    def decide(self, scores: Any) -> Tensor:
        """The action with the top score, [..., outputs] -> [...]. Ties go to the highest index."""
        return predict(scores)

    def margin(self, scores: Tensor, decision: Tensor) -> Tensor:
        """What must stay positive for the decision to stand, [...]."""
        return margin(scores, decision)

    def taken(self, values: Any, decision: Any) -> Any:
        """The `values` [n, outputs] of the actions that are taken, and 0 for the others."""
        actions = like(values, np.arange(values.shape[-1]))
        return values * (actions == decision[..., None])

    def of_taken(self, values: Any, decision: Any) -> Any:
        """The sum of the `taken` values, [..., n], without their full matrix."""
        if isinstance(values, np.ndarray):
            return values[np.arange(len(values)), np.asarray(decision)]
        for_each_model = values.expand(*decision.shape, -1)
        return for_each_model.gather(-1, decision[..., None])[..., 0]

    def sensitivity(self, scores: Tensor) -> Tensor:
        """How fast a soft decision's weight on each action grows with its score: the softmax."""
        lead = scores - scores.amax(-1, keepdim=True)
        odds = lead.clamp(min=-LARGEST_LEAD).exp()
        return odds / odds.sum(-1, keepdim=True)

    def soft_gradient(self, scores: Tensor, gain: Tensor) -> Tensor:
        """The gradient in the scores of the risk of a soft decision, [..., n, outputs].

        With the `sensitivity` w it is w_k · (ḡ − g_k), where ḡ is the mean gain under w.
        """
        weights = self.sensitivity(scores)
        total = weights.sum(-1, keepdim=True).clamp(min=1e-30)
        mean_gain = (weights * gain).sum(-1, keepdim=True) / total
        return weights * (mean_gain - gain)

    def regret_as_code(self, gain: str) -> list[str]:
        """Python that sets `t` to the regret of `scores`, given the name of the gains' tensor."""
        return [f"t = {gain}.max() - {gain}[hb.predict(scores)]"]

    # Risks

    def stake(self, p: Any) -> Any:
        """The conditional risk of a decision that the adversary overturns, [n]."""
        if self.costs is None:
            return 0 * p[..., 0] + 1  # ones, as an array or as a tensor
        return p @ like(p, self.costs.max(1))

    def gain(self, p: Any) -> Any:
        """What each action saves of the `stake`, [n, outputs]."""
        if self.costs is None:
            return p
        savings = self.costs.max(1, keepdims=True) - self.costs
        return p @ like(p, savings)

    def earned(self, p: Any, decision: Any) -> Any:
        """What the decision saves of the `stake`, [..., n]."""
        return self.of_taken(self.gain(p), decision)

    def mass(self, p: Any, weighted: bool) -> Any:
        """A surrogate's weight on each label, [n, outputs]: p, or if `weighted` the gain."""
        return self.gain(p) if weighted else self.over_actions(self.labels(p))

    def at_shares(self, shares: Sequence[float]) -> Self:
        """With a surrogate that is judged under other class shares, if this target allows that."""
        return self

    def conditional_risk(self, p: Any, decision: Any, robust: Any = 1.0) -> Any:
        """[..., n], where `robust` is 1 if the decision survives the adversary."""
        return self.stake(p) - self.earned(p, decision) * robust

    def regret(self, p: Tensor, decision: Tensor) -> Tensor:
        """How much more the best decision would earn, with no adversary, [..., n]."""
        best = self.decide(self.gain(p))
        return self.earned(p, best) - self.earned(p, decision)

    def constant_risks(self, p: Any) -> list[float]:
        """The risk of always taking one action, for each action."""
        return (self.stake(p).mean() - self.gain(p).mean(0)).tolist()

    def best_constant(self, risks: Sequence[float]) -> float:
        """The risk of the best constant decision, from the `constant_risks`."""
        return float(min(risks))

    def constant_risk(self, p: Any) -> float:
        return self.best_constant(self.constant_risks(p))

    def minimum(self, p: Tensor, ranges: ScoreRange) -> Interval:
        """C* at each point, [n], by Lemmas 3 and 11.

        Where the scores can differ, the best decision is open to the set. Where they are all 0,
        the tie decides, and no decision is robust.
        """
        gain = self.gain(p)
        if_free = self.conditional_risk(p, self.decide(gain))
        if ranges.constant is None:  # the set declares no range, so either may be the case
            return Interval(if_free, self.stake(p))
        if ranges.adversarial:
            if_tied = self.stake(p)
        else:
            if_tied = self.conditional_risk(p, self.decide(0 * gain))
        lower = if_free.where(ranges.over_ball.hi > 0, if_tied)
        upper = if_free.where(ranges.over_ball.lo > 0, if_tied)
        return Interval(lower, upper)

    # Options in the bounds. Both bounds say that a model must take one option at each point, and
    # that an option which is bad for the target is also dear in the surrogate.

    def option_regrets(self, points: PointSummary, surrogate: Surrogate) -> OptionRegrets:
        """For the distribution bound: each option's target regret and least surrogate regret."""
        from hbounds.targets.options.top_score import top_score_options

        return top_score_options(self.gain(points.p), points, surrogate)

    def option_risks(self, p: Tensor, adversarial: bool) -> Tensor:
        """For the set bound: each option's target risk, with a row for each choice to be made.

        Here each point is one choice: which action to take robustly, or under an adversary none.
        """
        import torch

        stake = self.stake(p)[:, None]
        risks = stake - self.gain(p)
        return torch.cat([risks, stake], -1) if adversarial else risks

    def option_losses(self, if_taken: Tensor, if_not: Tensor, adversarial: bool) -> Tensor:
        """For the set bound: each option's least surrogate loss, laid out as `option_risks` is.

        The arguments, [n, outputs], are each label's least loss if it is robustly taken, and if
        it is not.
        """
        import torch

        none_taken = if_not.sum(-1, keepdim=True)
        one_taken = none_taken - if_not + if_taken
        return torch.cat([one_taken, none_taken], -1) if adversarial else one_taken


def times_counted(p: np.ndarray, repeats: Sequence[float]) -> np.ndarray:
    """How often each class counts in the balanced error, [c]: 0 if it never occurs."""
    return np.array(repeats if repeats else p.any(0))


def balancing_weights(p: np.ndarray, repeats: Sequence[float] = ()) -> np.ndarray:
    """1 / (c · share) for each of the c classes that occur among these points, and else 0.

    In one fold of several, each class counts as often as it `repeats`, and the mean is over the
    classes that occur in any fold.
    """
    counts = times_counted(p, repeats)
    shares = p.mean(0)
    classes = np.count_nonzero(counts)
    return counts / np.where(shares > 0, shares * classes, np.inf)


def like(model: Any, array: np.ndarray) -> Any:
    """The `array` as an array or as a tensor, whichever the `model` is."""
    return array if isinstance(model, np.ndarray) else model.new_tensor(array)


ZERO_ONE = Target()
