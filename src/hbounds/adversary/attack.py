"""The evaluation attack on one model, over rows that each pair a point with a goal."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hbounds.adversary.pgd import Worst, adaptive_pgd
from hbounds.adversary.random_search import random_search
from hbounds.adversary.threat import Threat
from hbounds.hypotheses.stack import Stack, points_fastest


@dataclass
class Budget:
    """What one evaluation may still spend: branches, and programs of so many nodes each.

    `loss_nodes` is for the surrogate, and is each certified point's share.
    """

    branches: int
    programs: int
    nodes: int
    loss_nodes: float = 0.0


@dataclass(frozen=True)
class AttackLoss:
    """The `value` to maximize and the `ascent` to follow: functions of scores and a row's `key`."""

    value: Callable[[Tensor, Tensor], Tensor]
    ascent: Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Attack:
    """It climbs in float32, for speed; what it finds is projected and scored again in float64."""

    model: Stack
    threat: Threat
    steps: int
    generator: torch.Generator
    restarts: int = 1
    queries: int = 0  # of the attack that needs no gradient
    precise: bool = True  # otherwise it scores in float32 too, and the caller confirms the result

    @cached_property
    def lean_model(self) -> Stack:
        return self.model.to(torch.float32)

    def scores(self, x: Tensor, z: Tensor) -> Tensor:
        moved = self.threat.moved(x, z)[None]
        return (
            self.model.scores(moved)
            if self.precise
            else self.lean_model.scores(moved.float()).to(x)
        )[0]

    def blind(self, x: Tensor, key: Tensor, goal: AttackLoss, queries: int) -> Worst:
        """As `climb`, but without gradients."""
        lean_x, lean_key, threat = x.float(), key.float(), self.threat.to(torch.float32)

        def value(z: Tensor) -> Tensor:
            return goal.value(self.lean_model.scores(threat.moved(lean_x, z)[None])[0], lean_key)

        found = random_search(value, threat.ball(lean_x), lean_x, queries, self.generator)
        return self.judge(x, key, goal, found.z.double())

    def climb(self, x: Tensor, key: Tensor, goal: AttackLoss, start: Tensor | None = None) -> Worst:
        """From `start`, or else a random point: x [n, d], key [n, c]."""
        lean_x, lean_key = (points_fastest(t.float())[None] for t in (x, key))
        threat = self.threat.to(torch.float32)
        ball = threat.ball(lean_x)
        if start is None:
            start = ball.spread(torch.rand(x.T.shape, generator=self.generator, device=x.device).T)
        worst = adaptive_pgd(
            self.lean_model.probe(lean_x, threat.radii),
            lambda scores: goal.ascent(scores, lean_key),
            lambda scores: goal.value(scores, lean_key),
            ball,
            points_fastest(start.float())[None],
            self.steps,
        )
        return self.judge(x, key, goal, worst.z[0].double())

    def judge(self, x: Tensor, key: Tensor, goal: AttackLoss, z: Tensor) -> Worst:
        """The value that z, once inside the ball, really attains."""
        z = self.threat.ball(x).project_(z.clone())
        return Worst(z, goal.value(self.scores(x, z), key))
