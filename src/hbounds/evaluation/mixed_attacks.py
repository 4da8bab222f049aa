"""A lower end of R* under an adversary, for a convex loss on a linear set.

Give each point and label any weights over points of its ball. No model's adversarial risk is below
its plain risk on that weighted set, whose least value `convex_fit.py` certifies. The weights that
close the gap are those of the adversary's best mixed strategy, which the attacks on a fit's late
iterates approach.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.adversary.pgd import Worst, ascend
from hbounds.evaluation.convex_fit import can_certify, certified_fit
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Stack, points_fastest
from hbounds.losses.base import Loss
from hbounds.theory.target import ZERO_ONE
from hbounds.training.batches import Batch, Examples
from hbounds.training.block import Block
from hbounds.training.objectives import Objective
from hbounds.training.options import TrainingSettings
from hbounds.training.trainer import FullBatchTrainer, Learner, Task

_STEPS, _RATE = 200, 0.5  # the rate as a share of the default
_BURN_IN = 0.2  # of the steps
_WIDTH = 0.015  # of the weighted set's least risk: the attacks' mean loses more than that
_MOST_VALUES = 2**24  # in the attacks on all points and labels


class _Recorded(Objective):
    """The attacked loss, for one cell on the full batch. It sums the attacks on each pair."""

    def __init__(self, rows: int, classes: int, features: int, like: Tensor) -> None:
        self.last = like.new_zeros(rows, classes, features)
        self.sums = like.new_zeros(rows, classes, features + 1)  # of pull·z, and of the pull
        self.step, self.weight = 0, 0.0

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        own, loss = batch.labels, block.losses[0]
        pair = torch.arange(own.shape[1], device=own.device), own[0].argmax(-1)
        z = self.last[pair] = self._attack(block, loss, batch.x, own, self.last[pair])
        x = block.threat.moved(batch.x, z)
        slope = loss.slope(block.stack.scores(x), own)
        pull = slope[0].abs().sum(-1, keepdim=True) + 1e-6  # how far the attack moves the model
        self.sums[pair] += self.weight * torch.cat([pull * z, pull], -1)
        return block.gradients(batch, [x], lambda _: [slope])

    def _attack(self, block: Block, loss: Any, x: Tensor, own: Tensor, last: Tensor) -> Tensor:
        """From the last attack, and from the worst point for each rival in turn.

        A convex loss peaks at a vertex, so each step goes all the way to one.
        """
        probe, ball = block.stack.probe(x, block.threat.radii), block.threat.ball(x)
        rival = own.roll(1 + self.step % (own.shape[-1] - 1), -1)
        start = ball.steepest(probe(torch.zeros_like(x))[1](-loss.weighted_terms(rival, own)))
        worst = Worst.unseen(x)
        for z in (points_fastest(last[None]), start):
            z = ascend(probe, partial(loss.ascent, own=own), z, 1, lambda _, g: ball.steepest(g))
            worst.offer_(z, loss.on_one_hot(probe(z)[0], own))
        return worst.z[0]


def has_mixed_attacks(loss: Loss, on: Distribution) -> bool:
    (rows, features), classes = on.x.shape, on.outputs
    small = rows * classes * features <= _MOST_VALUES
    return on.threat.gamma > 0 and small and can_certify(loss, _clean(on, on.x, on.mass))


def mixed_fit(
    loss: Loss, on: Distribution, start: Stack, budget: int
) -> tuple[Stack, float | None]:
    """`start` fitted further, and a lower end of R* from at most `budget` mean attacks."""
    (rows, features), classes = on.x.shape, on.outputs
    recorded = _Recorded(rows, classes, features, on.x.float())
    rate = _RATE * start.default_rate(on.hypothesis, features) * (loss.scale or 1.0)
    settings = TrainingSettings(steps=_STEPS, half_precision=False)
    learners = [Learner(loss, loss, 0, rate, start)]
    task = Task(on.hypothesis, learners, Examples(on.x, on.mass), on.threat, settings, recorded)
    trainer = FullBatchTrainer(task)
    for recorded.step in range(trainer.steps):
        progress = recorded.step / trainer.steps
        # In proportion to the rate, the gradients add up to how far the model moved: nearly 0.
        recorded.weight = math.cos(math.pi / 2 * progress) ** 2 * (progress > _BURN_IN)
        trainer.step()
    if not recorded.sums.isfinite().all():
        return start, None
    mixture = _mixture(on, recorded.sums.double(), budget)
    return trainer.stack.exactly_inside(), certified_fit(loss, mixture, _WIDTH).lower


def _mixture(on: Distribution, sums: Tensor, budget: int) -> Distribution:
    """The heaviest pairs each get a row at their mean attack. A point's others share one more."""
    moves, weights = sums[..., :-1] / sums[..., -1:].clamp(min=1e-30), on.mass.flatten()
    heaviest = weights.argsort(descending=True, stable=True)[: int((weights > 0).sum())][:budget]
    point, label = torch.unravel_index(heaviest, on.mass.shape)
    apart = one_hot(label, on.outputs) * weights[heaviest, None]
    shared = on.mass.index_put((point, label), on.p.new_zeros(()))
    mean = (shared[..., None] * moves).sum(1) / shared.sum(-1, keepdim=True).clamp(min=1e-30)
    x, z = torch.cat([on.x[point], on.x]), torch.cat([moves[point, label], mean])
    p = torch.cat([apart, shared])
    # The attacks were in float32, so they are put back into the ball.
    x = on.threat.moved(x, on.threat.ball(x).project_(z))
    x, p = (part[p.sum(-1) > 0] for part in (x, p))
    return _clean(on, x, p * len(p) / len(on.p))


def _clean(on: Distribution, x: Tensor, p: Tensor) -> Distribution:
    return replace(
        on, x=x, p=p, target=ZERO_ONE, unpooled=None, threat=replace(on.threat, gamma=0.0)
    )
