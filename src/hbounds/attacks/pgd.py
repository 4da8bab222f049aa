"""Projected gradient ascent: one loop, and the rules by which it steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.hypotheses.norms import Ball
from hbounds.hypotheses.stack import Probe

# From scores [..., c] to the direction in which the attack wants them to move.
Ascent = Callable[[Tensor], Tensor]
# From an iterate and the gradient there to the next iterate. It may overwrite both.
StepRule = Callable[[Tensor, Tensor], Tensor]


def ascend(probe: Probe, ascent: Ascent, z: Tensor, steps: int, rule: StepRule) -> Tensor:
    for _ in range(steps):
        scores, back = probe(z)
        z = rule(z, back(ascent(scores)))
    return z


def pgd(probe: Probe, ascent: Ascent, ball: Ball, start: Tensor, steps: int) -> Tensor:
    """The last iterate of `steps` equal steps of 2.5γ in all. It overwrites `start`."""

    def equal(z: Tensor, gradient: Tensor) -> Tensor:
        return ball.project_(z.add_(ball.step_from_(z, gradient), alpha=2.5 * ball.radius / steps))

    return ascend(probe, ascent, start if ball.box is None else ball.project_(start), steps, equal)


@dataclass(frozen=True)
class Worst:
    """The worst perturbation seen for each row, [..., d], and the value there, [...]."""

    z: Tensor
    value: Tensor

    @classmethod
    def unseen(cls, like: Tensor) -> "Worst":
        return cls(torch.zeros_like(like), like.new_full(like.shape[:-1], -math.inf))

    def __getitem__(self, rows: Tensor | slice) -> "Worst":
        return Worst(self.z[rows], self.value[rows])

    def offer_(self, z: Tensor, value: Tensor) -> None:
        better = value > self.value
        self.z.lerp_(z, better.to(z.dtype)[..., None])
        self.value.copy_(value.where(better, self.value))

    def offer_at_(self, rows: Tensor, found: "Worst") -> None:
        """Offer each row of `found` to its row among `rows`, which may repeat."""
        self.value.scatter_reduce_(0, rows, found.value, "amax")
        winners = (found.value == self.value.take(rows)).nonzero()[:, 0]
        chosen = rows.new_full(self.value.shape, -1)
        chosen.scatter_reduce_(0, rows.take(winners), winners, "amax")
        rows = (chosen >= 0).nonzero()[:, 0]
        self.z.index_copy_(0, rows, found.z.index_select(0, chosen.take(rows)))


@dataclass(frozen=True)
class Goal:
    """The `value` to maximize and the `ascent` to follow: functions of scores and a row's key."""

    value: Callable[[Tensor, Tensor], Tensor]
    ascent: Callable[[Tensor, Tensor], Tensor]


def adaptive_pgd(
    probe: Probe, goal: Goal, key: Tensor, ball: Ball, start: Tensor, steps: int
) -> Worst:
    """The worst iterate of a climb from `start`.

    Each row's step shrinks when it overshoots, as the gradient turning against the last move
    shows, and grows otherwise. No rule looks at the size of the scores.
    """
    worst, move = Worst.unseen(start), torch.zeros_like(start)
    length = torch.full_like(start[..., :1], ball.radius)
    ceilings = (2 * ball.radius * (1 - step / steps) ** 2 for step in range(steps))

    def watched(z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        scores, back = probe(z)
        worst.offer_(z, goal.value(scores, key))
        return scores, back

    def adaptive(z: Tensor, gradient: Tensor) -> Tensor:
        overshot = move.mul_(gradient.nan_to_num_(0.0, 0.0, 0.0)).sum(-1, keepdim=True).lt_(0)
        ceiling = next(ceilings)
        length.mul_(1.2 - 0.6 * overshot).clamp_(ceiling / 20, ceiling)
        moved = ball.project_(torch.addcmul(z, ball.step_from_(z, gradient), length))
        torch.sub(moved, z, out=move)
        return moved

    first = ball.project_(start.clone())
    watched(ascend(watched, lambda scores: goal.ascent(scores, key), first, steps, adaptive))
    return worst
