"""Projected gradient ascent (Madry and others, 2018): one loop, and two rules for its step.

To maximize f(h(x + z)) over the z in a ball, it repeats

    z ← Π(z + η·d),

where Π projects onto the ball, and d is the ball's unit step along the gradient in z: for ℓ∞, its
sign. Training keeps η fixed and takes the last iterate (`pgd`). Evaluation adapts η to each row
and takes the worst iterate (`adaptive_pgd`).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.hypotheses.norms import Ball
from hbounds.hypotheses.stack import ScoresWithBackward

# From scores [..., c] to the direction in which the attack wants them to move, [..., c].
Ascent = Callable[[Tensor], Tensor]
# From the step's index, the iterate z and the gradient there, to the next iterate.
StepRule = Callable[[int, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class PgdOptions:
    # The fixed steps add up to this many radii, enough to cross the ball from any start. The value
    # is that of Madry and others.
    path_length: float = 2.5
    # An adaptive step is multiplied by one of these. Both were found by trial.
    growth: float = 1.2
    shrinkage: float = 0.6
    # The longest adaptive step is so many times the shortest, so that no row stalls. By trial.
    step_range: float = 20.0


OPTIONS = PgdOptions()


def ascend(
    perturbed_scores: ScoresWithBackward, ascent: Ascent, start: Tensor, steps: int, rule: StepRule
) -> Tensor:
    """The iterate [..., d] that so many `steps` of the `rule` reach from `start`."""
    z = start
    for step in range(steps):
        scores, backward = perturbed_scores(z)
        gradient = backward(ascent(scores))
        z = rule(step, z, gradient)
    return z


def pgd(
    perturbed_scores: ScoresWithBackward,
    ascent: Ascent,
    ball: Ball,
    start: Tensor,
    steps: int,
    options: PgdOptions = OPTIONS,
) -> Tensor:
    """The last iterate [..., d] of equal steps, each of length 2.5γ / `steps`.

    The `start` must lie within the radius, but may lie outside the ball's box.
    """

    def equal_step(step: int, z: Tensor, gradient: Tensor) -> Tensor:
        length = options.path_length * ball.radius / steps
        direction = ball.step_direction_at(z, gradient)
        return ball.project(z.add(direction, alpha=length))

    if ball.box is not None:
        start = ball.project(start.clone())
    return ascend(perturbed_scores, ascent, start, steps, equal_step)


@dataclass(frozen=True)
class Worst:
    """For each row, the worst perturbation `z` [..., d] seen so far, and its `value` [...]."""

    z: Tensor
    value: Tensor

    @classmethod
    def unseen(cls, like: Tensor) -> "Worst":
        """A record that any finite value beats, for perturbations shaped `like` this."""
        return cls(torch.zeros_like(like), like.new_full(like.shape[:-1], -math.inf))

    def __getitem__(self, rows: Tensor | slice) -> "Worst":
        return Worst(self.z[rows], self.value[rows])

    def offer_(self, z: Tensor, value: Tensor) -> None:
        """Keep the perturbation z in the rows where its value is higher than the record."""
        higher = value > self.value
        self.z.copy_(torch.where(higher[..., None], z, self.z))
        self.value.copy_(torch.where(higher, value, self.value))

    def offer_at_(self, rows: Tensor, found: "Worst") -> None:
        """Offer the i-th row of `found` to row `rows[i]`. A row may get several offers."""
        self.value.scatter_reduce_(0, rows, found.value, "amax")
        best_offers = (found.value == self.value[rows]).nonzero()[:, 0]

        # Of a row's equally good offers the last is taken, so that every device takes the same.
        taken_offer = rows.new_full(self.value.shape, -1)
        taken_offer.scatter_reduce_(0, rows[best_offers], best_offers, "amax")
        changed_rows = (taken_offer >= 0).nonzero()[:, 0]
        self.z[changed_rows] = found.z[taken_offer[changed_rows]]


@dataclass(frozen=True)
class Goal:
    """The `value` [...] that an attack maximizes, and the `ascent` [..., c] that it follows.

    Both are functions of the scores [..., c] and of each row's key, such as its label.
    """

    value: Callable[[Tensor, Tensor], Tensor]
    ascent: Callable[[Tensor, Tensor], Tensor]


class _AdaptiveStep:
    """A step length for each row, which shrinks after an overshoot and grows otherwise.

    A row has overshot if its gradient points against its last move. At step t of T the length is
    at most 2γ·(1 − t/T)². Nothing depends on the size of the scores, so scaling a model's scores
    does not weaken the attack.
    """

    def __init__(self, ball: Ball, like: Tensor, steps: int, options: PgdOptions) -> None:
        self.ball = ball
        self.steps = steps
        self.options = options
        self.length = torch.full_like(like[..., :1], ball.radius)
        self.last_move = torch.zeros_like(like)

    def __call__(self, step: int, z: Tensor, gradient: Tensor) -> Tensor:
        # A row stays put along a coordinate whose gradient has overflowed.
        gradient = gradient.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
        overshot = (self.last_move * gradient).sum(-1, keepdim=True) < 0
        shrunk = self.length * self.options.shrinkage
        grown = self.length * self.options.growth

        longest = 2 * self.ball.radius * (1 - step / self.steps) ** 2
        shortest = longest / self.options.step_range
        self.length = torch.where(overshot, shrunk, grown).clamp(shortest, longest)

        direction = self.ball.step_direction_at(z, gradient)
        moved = self.ball.project(z + self.length * direction)
        self.last_move = moved - z
        return moved


def adaptive_pgd(
    perturbed_scores: ScoresWithBackward,
    goal: Goal,
    key: Tensor,
    ball: Ball,
    start: Tensor,
    steps: int,
    options: PgdOptions = OPTIONS,
) -> Worst:
    """Each row's worst iterate, the first and the last included, with adaptive step lengths."""
    worst = Worst.unseen(start)

    def recording_probe(z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        scores, backward = perturbed_scores(z)
        worst.offer_(z, goal.value(scores, key))
        return scores, backward

    def ascent(scores: Tensor) -> Tensor:
        return goal.ascent(scores, key)

    rule = _AdaptiveStep(ball, start, steps, options)
    last = ascend(recording_probe, ascent, ball.project(start.clone()), steps, rule)
    recording_probe(last)
    return worst
