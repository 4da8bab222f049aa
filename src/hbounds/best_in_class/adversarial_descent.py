"""Full-batch descent from given members, against an adversary that goes on from its last attack.

The frontier and the mixed attacks both start near a minimizer of the adversarial risk, and need
that risk to be more precise than minibatches and random starts leave it. They run the usual
`Trainer`, in float32, with two parts of their own:

- every batch holds all pairs of a point and a label, each weighted by its mass;
- the adversary keeps each pair's perturbation, and improves it a little at each attack.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.threat import Threat
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Geometry, Stack, points_fastest
from hbounds.losses.base import Loss
from hbounds.training.adversaries import Adversary
from hbounds.training.batches import Batch
from hbounds.training.block import Block
from hbounds.training.mixing import StackAscent, loss_values
from hbounds.training.objectives import Objective
from hbounds.training.optimizer import Rates, StackAdam, weight_sizes
from hbounds.training.schedule import Iteration, TrainingSchedule
from hbounds.training.trainer import Trainer


@dataclass(frozen=True)
class DescentOptions:
    # The lightest pairs, up to this share of the whole mass, are left out: each would cost as much
    # as any other row, and together they hardly change a risk.
    negligible_mass: float = 1e-5
    # Members at rest are attacked from at most so many rivals, to bound the cost with many classes.
    settling_attacks: int = 9
    # These runs are short, and warm up over a larger share of their steps than training. By trial.
    warmup_share: float = 0.05


OPTIONS = DescentOptions()


@dataclass(frozen=True)
class FullBatch:
    """A row for each pair of a point and a label, which is the batch of every step."""

    point: Tensor  # [pairs]: the index of each pair's point
    label: Tensor  # [pairs]
    mass: Tensor  # [pairs]
    x: Tensor  # [pairs, d]
    one_hot_labels: Tensor  # [pairs, c]
    points: int  # how many the distribution has

    @classmethod
    def of(cls, distribution: Distribution, options: DescentOptions = OPTIONS) -> "FullBatch":
        masses, lightest_first = distribution.mass.flatten().sort(stable=True)
        matters = masses.cumsum(0) > options.negligible_mass * masses.sum()
        pairs = lightest_first[matters].sort().values
        point = pairs // distribution.outputs
        label = pairs % distribution.outputs
        return cls(
            point=point,
            label=label,
            mass=distribution.mass[point, label].float(),
            x=points_fastest(distribution.x[point].float()),
            one_hot_labels=points_fastest(one_hot(label, distribution.outputs).float()),
            points=len(distribution.x),
        )

    def draw(self, iteration: Iteration) -> Batch:
        """As one stream, which every cell takes."""
        weights = self.mass[None, :, None]
        return Batch(iteration, self.x[None], self.one_hot_labels[None], weights=weights)


class WarmStartedAdversary(Adversary):
    """It holds a perturbation `z` [cells, pairs, d], and attacks at one in `period` steps.

    An attack tries two points, and keeps the worst of these and the old one. Each is a whole
    Frank-Wolfe step: the point of the ball that lies furthest along the loss's ascent. The first
    takes that ascent at the old z, and the second where one rival label gains most on the true
    one. The rivals take turns, so that no pair stays at a poor local maximum.
    """

    def __init__(self, losses: Sequence[Loss], pairs: FullBatch, period: int) -> None:
        self.losses = losses
        self.period = period
        self.x = pairs.x.expand(len(losses), -1, -1)
        self.one_hot_labels = pairs.one_hot_labels.expand(len(losses), -1, -1)
        self.z = points_fastest(torch.zeros_like(self.x))
        self.ascent = StackAscent(losses, self.x).for_labels(self.one_hot_labels)

    def attacks_at(self, iteration: Iteration) -> bool:
        return iteration.done % self.period == 0

    def against_loss(self, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        if self.attacks_at(batch.iteration):
            self.attack(stack, threat, turn=batch.iteration.done // self.period)
        return self.z

    def attack(self, stack: Stack, threat: Threat, turn: int) -> None:
        """Improve `z`, with the rival whose `turn` it is."""
        if not threat.gamma:
            return
        perturbed_scores = stack.perturbed_scores(self.x, threat.radii)
        ball = threat.ball(self.x)
        labels = self.one_hot_labels
        rivals = labels.roll(1 + (turn + 1) % (labels.shape[-1] - 1), dims=-1)

        old_scores, old_backward = perturbed_scores(self.z)
        best_for_rival = ball.steepest(old_backward(rivals - labels))
        starts = [(old_scores, old_backward), perturbed_scores(best_for_rival)]

        highest_loss = loss_values(self.losses, old_scores, labels)
        for scores, backward in starts:
            candidate = ball.steepest(backward(self.ascent(scores)))
            candidate_scores, _ = perturbed_scores(candidate)
            loss = loss_values(self.losses, candidate_scores, labels)
            self.z = torch.where(loss > highest_loss, candidate, self.z)
            highest_loss = highest_loss.fmax(loss)


class AdversarialDescent:
    """Members that are about to descend on a distribution, with their rows and their adversary."""

    def __init__(
        self,
        start: Stack,
        losses: Sequence[Loss],
        distribution: Distribution,
        attack_period: int = 1,
        options: DescentOptions = OPTIONS,
    ) -> None:
        self.stack = start.to(torch.float32)
        self.losses = losses
        self.distribution = distribution
        self.options = options
        self.threat = distribution.threat.to(torch.float32)
        self.pairs = FullBatch.of(distribution, options)
        self.adversary = WarmStartedAdversary(losses, self.pairs, attack_period)
        self.geometries = [Geometry.of(distribution.x, distribution.outputs)] * len(start)

    def weight_sizes(self) -> dict[str, Tensor]:
        return weight_sizes(self.stack, self.geometries)

    def run(self, objective: Objective, rates: Rates, steps: int) -> None:
        """Train the `stack` in place on the objective, with a peak rate for each member."""
        cells = len(self.stack)
        block = Block(
            stack=self.stack,
            losses=self.losses,
            streams=self.pairs.point.new_zeros(cells),
            threat=self.threat,
            adversary=self.adversary if self.threat.gamma else None,
        )
        trainer = Trainer(
            stack=self.stack,
            batches=self.pairs,
            objective=objective,
            blocks=[block],
            optimizer=StackAdam(self.stack, rates, self.geometries),
            schedule=TrainingSchedule(steps, warmup_share=self.options.warmup_share),
        )
        trainer.advance_to(steps)

    def settle_adversary(self) -> None:
        """Attack the members as they are, from several rivals."""
        for turn in range(min(self.options.settling_attacks, self.distribution.outputs + 1)):
            self.adversary.attack(self.stack, self.threat, turn)

    def clean_scores(self) -> Tensor:
        """[cells, pairs, c]."""
        return self.stack.scores(self.adversary.x)

    def attacked_scores(self) -> Tensor:
        """At the adversary's present perturbations, [cells, pairs, c]."""
        return self.stack.scores(self.threat.moved(self.adversary.x, self.adversary.z))

    def risks(self, scores: Tensor) -> Tensor:
        """Each member's surrogate risk, [cells], if it has these scores [cells, pairs, c]."""
        values = loss_values(self.losses, scores, self.adversary.one_hot_labels)
        return values[..., 0] @ self.pairs.mass / self.pairs.points
