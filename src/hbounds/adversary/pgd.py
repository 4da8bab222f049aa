"""Projected gradient ascent: a lean loop for training, and an adaptive one for evaluation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.hypotheses.norms import Ball
from hbounds.hypotheses.stack import Probe

# From scores [..., c] to the direction in which the attack wants them to move.
Ascent = Callable[[Tensor], Tensor]


def pgd(probe: Probe, ascent: Ascent, ball: Ball, start: Tensor, steps: int) -> Tensor:
    """The last iterate of `steps` equal steps of 2.5γ in all. It overwrites `start`."""
    z = start if ball.box is None else ball.project_(start)
    for _ in range(steps):
        scores, back = probe(z)
        z = ball.project_(
            z.add_(ball.step_from_(z, back(ascent(scores))), alpha=2.5 * ball.radius / steps)
        )
    return z


@dataclass(frozen=True)
class Worst:
    """The worst perturbation seen for each row, [..., d], and the value there, [...]."""

    z: Tensor
    value: Tensor

    @classmethod
    def unseen(cls, like: Tensor) -> "Worst":
        return cls(torch.zeros_like(like), like.new_full(like.shape[:-1], -math.inf))

    def offer_(self, z: Tensor, value: Tensor) -> None:
        better = value > self.value
        self.z.lerp_(z, better.to(z.dtype)[..., None])
        self.value.copy_(value.where(better, self.value))


def adaptive_ascent(
    probe: Probe,
    ascent: Ascent,
    value: Callable[[Tensor], Tensor],
    ball: Ball,
    start: Tensor,
    steps: int,
    worst: Worst,
) -> None:
    """Climb from `start`, offering every iterate to `worst`, judged by `value` of the scores.

    Each row's step shrinks when it overshoots, as the gradient turning against the last move
    shows, and grows otherwise. No rule looks at the size of the scores.
    """
    z = ball.project_(start.clone())
    length = torch.full_like(z[..., :1], ball.radius)
    move = torch.zeros_like(z)
    for step in range(steps + 1):
        scores, back = probe(z)
        worst.offer_(z, value(scores))
        if step == steps:
            return
        gradient = back(ascent(scores)).nan_to_num_(0.0, 0.0, 0.0)
        overshot = move.mul_(gradient).sum(-1, keepdim=True).lt_(0)
        ceiling = 2 * ball.radius * (1 - step / steps) ** 2
        length = length.mul_(1.2 - 0.6 * overshot).clamp_(ceiling / 20, ceiling)
        moved = ball.project_(torch.addcmul(z, ball.step_from_(z, gradient), length))
        move, z = moved - z, moved
