"""Full-batch descent of a stack, against an adversary that goes on from its last attack."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Geometry, Stack, points_fastest
from hbounds.losses.base import Loss
from hbounds.training.mixing import StackAscent, by_loss
from hbounds.training.optimizer import StackAdam
from hbounds.training.options import TrainingSettings

_NEGLIGIBLE = 1e-5  # of the whole mass


def pairs_of(on: Distribution) -> tuple[Tensor, Tensor]:
    """The points and labels of all pairs with mass, but for the lightest, which add little."""
    mass, order = on.mass.flatten().sort(stable=True)
    kept = order[mass.cumsum(0) > _NEGLIGIBLE * mass.sum()].sort().values
    return kept // on.outputs, kept % on.outputs


class Pursuit:
    """In float32, with a row for each pair of a point and a label: [cells, pairs, …]."""

    def __init__(
        self, start: Stack, losses: Sequence[Loss], on: Distribution, rates: Sequence[float]
    ) -> None:
        self.stack, self.losses = start.to(torch.float32), losses
        (self.point, self.label), self.points = pairs_of(on), len(on.x)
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

    def steps(self, count: int, afresh: int = 1) -> Iterator[tuple[float, Tensor]]:
        """The share of the peak rate at each step, and the scores at the attack's points.

        At one in so many steps the attack also starts `afresh`, from one rival's worst point.
        """
        for self._done in range(1, count + 1):
            falling = math.cos(math.pi / 2 * (self._done - 1) / count) ** 2
            self._share = min(1.0, self._done / (0.05 * count)) * falling
            attacked = self._attacked(*divmod(self._done, afresh)) if self.threat.gamma else None
            yield self._share, self.stack.scores(self.x) if attacked is None else attacked

    def risks(self, scores: Tensor) -> Tensor:
        """[cells]."""
        return self.values(scores)[..., 0] @ self.mass / self.points

    def follow(self, slope: Tensor) -> None:
        """End the step, against this slope in each pair's scores."""
        x = self.threat.moved(self.x, self.z) if self.threat.gamma else self.x
        gradients = self.stack.gradients(x, lambda _: slope * self.mass[:, None])
        self._adam.step(gradients, len(self.mass), self._done, self._share)

    def _attacked(self, turn: int, since: int) -> Tensor:
        """From each start, a step all the way to a vertex."""
        probe, ball = self.stack.probe(self.x, self.threat.radii), self.threat.ball(self.x)
        starts = [probe(self.z)]
        if not since:
            rival = self.own.roll(1 + turn % (self.own.shape[-1] - 1), -1)
            starts.append(probe(ball.steepest(probe(self.z)[1](rival - self.own))))
        worst = self.values(scores := starts[0][0].clone())
        for at, back in starts:
            found = probe(z := ball.steepest(back(self._ascent(at))))[0]
            better = (value := self.values(found)).clone().gt_(worst)
            for kept, new in ((self.z, z), (scores, found), (worst, value)):
                kept.lerp_(new, better)
        return scores
