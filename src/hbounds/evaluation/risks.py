"""A stack's conditional risks at each point, and their exact values without an adversary.

The surrogate's conditional risk at a point is Σ_y mass_y · ℓ(h(x), y). Only the labels that have
mass count, so a loss is computed on **pairs** of a point and such a label.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.core.interval import Interval
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.mixing import runs_of


@dataclass(frozen=True)
class Risks:
    """What was found of each cell's model at each of n points."""

    scores: Tensor  # [cells, n, outputs], with no perturbation
    decision: Tensor  # [cells, n, …]
    robust: Interval  # [cells, n]: 1 where the decision survives the adversary, and else 0
    surrogate: Interval  # [cells, 2, n]: under the points' p, and under the rows' own labels
    masked: Tensor  # [cells, n]: broken by a search without gradients, but not by gradients
    left_out: Tensor  # [cells, 2, n]: by the budget of the error's certificate, and of the loss's
    uncovered: str = ""  # why the set's certifier does not cover the models

    def __getitem__(self, cell: int) -> "Risks":
        """One model's, without the axis of cells."""
        return Risks(
            scores=self.scores[cell],
            decision=self.decision[cell],
            robust=self.robust[cell],
            surrogate=self.surrogate[cell],
            masked=self.masked[cell],
            left_out=self.left_out[cell],
            uncovered=self.uncovered,
        )

    def target(self, distribution: Distribution) -> Interval:
        """The target's conditional risks, [cells, n]."""
        target = distribution.target
        lower = target.conditional_risk(distribution.p, self.decision, self.robust.hi)
        upper = target.conditional_risk(distribution.p, self.decision, self.robust.lo)
        return Interval(lower, upper)


@dataclass(frozen=True)
class LabelledPairs:
    """Every pair of a point and a label that has mass there, among some points."""

    point: Tensor  # [pairs], counted from the first of these points
    label: Tensor  # [pairs]
    mass: Tensor  # [2, pairs]: under the points' p, and under the rows' own labels
    points: int

    @classmethod
    def of(cls, distribution: Distribution, rows: slice | Tensor = slice(None)) -> "LabelledPairs":
        mass = distribution.mass[rows]
        point, label = mass.nonzero().T
        own_mass = distribution.own_mass[rows]
        return cls(
            point, label, torch.stack([mass[point, label], own_mass[point, label]]), len(mass)
        )

    def __len__(self) -> int:
        return len(self.point)

    def losses(self, loss: Loss, scores: Tensor) -> Tensor:
        """From each pair's scores, [..., pairs, outputs] -> [..., pairs]."""
        if not len(self):  # a user's loss need not take an empty batch
            return scores.sum(-1)
        return loss(scores, self.label.expand(scores.shape[:-1]))

    def conditional_risks(self, losses: Tensor) -> Tensor:
        """From each pair's loss, [..., pairs] -> [..., 2, points]."""
        weighted = self.mass * losses[..., None, :]
        weighted = weighted.where(self.mass > 0, 0.0)  # so that a mass of 0 times ∞ is 0
        risks = weighted.new_zeros(*weighted.shape[:-1], self.points)
        return risks.index_add(-1, self.point, weighted)


def clean_risks(models: Stack, losses: Sequence[Loss], distribution: Distribution) -> Risks:
    """With a loss for each model, or none at all, which leaves the surrogate at 0."""
    scores = distribution.scores(models).double()
    surrogate = scores.new_zeros(len(models), 2, len(distribution.x))
    if losses:
        for rows in distribution.chunks(labels=distribution.widest):
            pairs = LabelledPairs.of(distribution, rows)
            for loss, cells in runs_of(losses):
                values = pairs.losses(loss, scores[cells, rows][:, pairs.point])
                surrogate[cells, :, rows] = pairs.conditional_risks(values)
    return Risks(
        scores=scores,
        decision=distribution.target.decide(scores),
        robust=Interval.exact(torch.ones_like(scores[..., 0])),
        surrogate=Interval.exact(surrogate),
        masked=torch.zeros_like(scores[..., 0], dtype=torch.bool),
        left_out=torch.zeros_like(surrogate, dtype=torch.bool),
    )
