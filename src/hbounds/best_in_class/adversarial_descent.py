"""Full-batch descent of a stack, against an adversary that goes on from its last attack."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Geometry, Stack, points_fastest
from hbounds.losses.base import Loss
from hbounds.training.mixing import StackAscent, by_loss
from hbounds.training.optimizer import StackAdam
from hbounds.training.settings import TrainingSettings

_TURNS = 9  # of the attack on a member at rest
_NEGLIGIBLE = 1e-5  # of the whole mass


def pairs_of(on: Distribution) -> tuple[Tensor, Tensor]:
    """The points and labels of all pairs with mass, but for the lightest, which add little."""
    mass, order = on.mass.flatten().sort(stable=True)
    kept = order[mass.cumsum(0) > _NEGLIGIBLE * mass.sum()].sort().values
    return kept // on.outputs, kept % on.outputs


class Step(NamedTuple):
    done: int
    share: float  # of the peak rate
    attacked: bool  # just now


Slope = Callable[[Tensor, Step], Tensor]


class AdversarialDescent:
    """In float32, with a row for each pair of a point and a label: [cells, pairs, …]."""

    def __init__(
        self, start: Stack, losses: Sequence[Loss], on: Distribution, rates: Sequence[float]
    ) -> None:
        self.stack, self.losses = start.to(torch.float32), losses
        (self.point, self.label), self.on = pairs_of(on), on
        self.threat, self.mass = (
            on.threat.to(torch.float32),
            on.mass[self.point, self.label].float(),
        )
        rows = on.x[self.point], one_hot(self.label, on.outputs)
        self.x, self.own = (points_fastest(t.float()).expand(len(start), -1, -1) for t in rows)
        self.z = points_fastest(torch.zeros_like(self.x))
        self.slopes = by_loss(losses, self.own)
        self.values = by_loss(losses, self.own, "values")
        self._ascent = StackAscent(losses, self.x).for_labels(self.own)
        geometries = [Geometry.of(on.x, on.outputs)] * len(start)
        self._adam = StackAdam(self.stack, self.x.new_tensor(rates), geometries, TrainingSettings())

    def run(self, steps: int, slope: Slope, every: int = 1) -> None:
        """Descend against the `slope` in each pair's scores, and attack at one in so many steps."""

        def weighted(scores: Tensor) -> Tensor:
            return slope(scores, at) * self.mass[:, None]

        x = self.x
        for done in range(steps):
            if (fresh := not done % every) and self.threat.gamma:
                self._attack(done // every)
                x = self.threat.moved(self.x, self.z)
            falling = math.cos(math.pi / 2 * done / steps) ** 2
            at = Step(done, min(1.0, (done + 1) / (0.05 * steps)) * falling, fresh)
            self._adam.step(self.stack.gradients(x, weighted), len(self.mass), done + 1, at.share)

    def settled(self, copies: int) -> Tensor:
        """The risks of members that come in runs of `copies`, attacked from several rivals."""
        distinct = self.stack[::copies]
        few = AdversarialDescent(distinct, self.losses[::copies], self.on, [0.0] * len(distinct))
        for turn in range(min(_TURNS, self.on.outputs + 1) if self.threat.gamma else 0):
            few._attack(turn)
        self.z.copy_(few.z.repeat_interleave(copies, 0))
        return self.attacked_risks()

    def attacked_risks(self) -> Tensor:
        return self.risks(self.stack.scores(self.threat.moved(self.x, self.z)))

    def risks(self, scores: Tensor) -> Tensor:
        """[cells]."""
        return self.values(scores)[..., 0] @ self.mass / len(self.on.x)

    def _attack(self, turn: int) -> None:
        """A step all the way to a vertex, from the last attack and from one rival's worst point."""
        probe, ball = self.stack.probe(self.x, self.threat.radii), self.threat.ball(self.x)
        last, rival = probe(self.z), self.own.roll(1 + (turn + 1) % (self.own.shape[-1] - 1), -1)
        worst = self.values(last[0])
        for at, back in (last, probe(ball.steepest(last[1](rival - self.own)))):
            value = self.values(probe(z := ball.steepest(back(self._ascent(at))))[0])
            self.z.lerp_(z, value.clone().gt_(worst))
            worst = worst.fmax(value)
