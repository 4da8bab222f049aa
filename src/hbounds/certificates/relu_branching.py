"""Branch and bound on a ReLU network's units, for many margins at once, under any of the norms.

A margin is Σ a_h·relu(pre_h). Each unit is replaced by a line y_h·pre_h + lift_h that lies below
a_h·relu(pre_h) on its node, and the lines' sum has a closed-form minimum over the ball. Where
a_h > 0, any y_h in [0, a_h] will do. Where a_h < 0 the line is the chord, until the unit is split:
then y_h ≤ a_h will do where pre_h ≥ 0, and y_h ≥ 0 where pre_h ≤ 0. So every y in its range proves
a bound, and the search for a good one need not be exact.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.attacks.pgd import Worst
from hbounds.certificates.interface import Decided
from hbounds.certificates.relu_relaxation import Relaxation
from hbounds.core.tensors import product

_ROOT_STEPS, _STEPS = 30, 10
_FAR = 1e30
_MOST_VALUES = 2**22  # in one tensor over the open nodes


@dataclass(frozen=True)
class Relaxed:
    """The range of each unit's y, and its line's intercept: [nodes, units]."""

    least: Tensor
    most: Tensor
    lift: Tensor

    @classmethod
    def of(cls, a: Tensor, chord: Tensor, lift: Tensor, side: Tensor) -> "Relaxed":
        """`side` is 1 for a unit that is split on, −1 for one split off, and otherwise 0."""
        # Products are several times quicker than masks.
        on = (side := side.to(a)).relu()
        whole, off = a.addcmul(a, side.abs(), value=-1), on - side
        against, helping = whole.clamp(max=0), whole.relu_()
        least = (y := against * chord).addcmul(helping, chord.floor()).sub_(on, alpha=_FAR)
        most = y.addcmul_(helping, chord.ceil()).addcmul_(a, on).add_(off, alpha=_FAR)
        return cls(least, most, against.mul_(lift))

    def lower_end(self, near: Relaxation, y: Tensor) -> Tensor:
        y = y.to(self.least, copy=True).clamp_(min=self.least).clamp_(max=self.most)
        fall = near.ball.support(product(y, -near.weight)[:, None])[:, 0]
        return self.lift.addcmul(y, near.centre).sum(-1) - fall


def chord_loss(a: Tensor, relaxed: Relaxed, y: Tensor, pre: Tensor, caution: float) -> Tensor:
    """What each unit's chord gives away, at these pre-activations and `caution` times its worst."""
    lift = relaxed.lift.to(pre)
    return (y * pre).addcmul_(a, pre.relu(), value=-1).mul_(lift.sign()).sub_(lift, alpha=caution)


def improve(
    near: Relaxation, a: Tensor, relaxed: Relaxed, y: Tensor, z: Tensor, steps: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Primal-dual steps (Chambolle and Pock, 2011) on min over z, max over y, in float32.

    It gives both, and the units' inputs at z. It overwrites any that are in float32 already.
    """
    ball, features = near.ball.map(Tensor.float), near.weight.shape[1]
    weight, centre, least, most, y, z = (
        t.float() for t in (near.weight, near.centre, relaxed.least, relaxed.most, y, z)
    )
    # Units along which the margin cannot move have no say in the step sizes.
    sizes = near.weight.norm(dim=1).clamp(min=1e-30)
    length = ball.radius * (math.sqrt(features) if math.isinf(ball.order) else 1)
    balance = 4 * length / (a.square() @ sizes.square()).sqrt_().clamp_(min=1e-30)[:, None]
    z_step = (balance / near.coupling).float()
    y_step = (2 / near.coupling / balance / sizes**2).float()
    y, pre = y.clamp_(min=least).clamp_(max=most), centre.addmm(z, weight.T)
    for _ in range(steps):
        z = ball.project_(z.addmm_(y * z_step, weight, alpha=-1))
        before, pre = pre, centre.addmm(z, weight.T)
        y = y.addcmul_(before.lerp_(pre, 2.0), y_step).clamp_(min=least).clamp_(max=most)
    return y.nan_to_num_(0.0, 0.0, 0.0), z.nan_to_num_(0.0, 0.0, 0.0), pre


def branch_and_bound(around: Relaxation, functions: Tensor, points: Tensor, budget: int) -> Decided:
    """Margin i is `functions[i]` of the scores around `around[points[i]]`.

    A point's margins are dropped together once one is broken, or to keep within `budget` nodes.
    """
    weights = functions @ around.outer
    chord, lift = (part[points] for part in around.chords)
    # The open nodes: which margin each is of, the units' sides, and the last y and z.
    margin, side, y = torch.arange(len(points), device=points.device), 0 * chord, weights * chord
    z = y.new_zeros(len(y), around.weight.shape[1])
    worst = Worst.unseen(z)
    dropped = torch.zeros(len(around.centre), dtype=torch.bool, device=y.device)
    unproved = torch.zeros_like(margin, dtype=torch.bool)
    spent, steps = 0, _ROOT_STEPS
    while len(margin):
        point, a = points[margin], weights[margin]
        near, relaxed = around[point], Relaxed.of(a, chord[margin], lift[margin], side)
        y, z, _ = (found.double() for found in improve(near, a, relaxed, y, z, steps))
        pre = near.first.scores(z := near.ball.project_(z))
        worst.offer_at_(margin, Worst(z, -(a * pre.relu()).sum(-1)))
        dropped[points[worst.value >= 0]] = True

        live = ~(relaxed.lower_end(near, y) > near.rounding)
        given_away, unit = chord_loss(a, relaxed, y, pre, 1.3).max(-1)
        dropped[point[live & (given_away <= 0)]] = True
        room = min((budget - spent) // 4, _MOST_VALUES // (2 * max(near.weight.shape)))
        counts = torch.bincount(point[live], minlength=len(dropped)) * ~dropped
        order = counts.argsort(stable=True)
        dropped[order] |= (counts[order].cumsum(0) > room) & (counts[order] > 0)
        lost = live & dropped[point]
        unproved[margin[lost]] = True

        # The first half of the children gets the unit on, and the second half gets it off.
        parent = (live & ~lost).nonzero()[:, 0].repeat(2)
        on = (torch.arange(len(parent), device=y.device) < len(parent) // 2).to(y)[:, None]
        unit = unit[parent, None]
        margin, z = margin[parent], z[parent]
        side = side[parent].scatter_(1, unit, 2 * on - 1)
        y = y[parent].scatter_(1, unit, on * a[parent].gather(1, unit))
        spent, steps = spent + len(margin), _STEPS
    return Decided(~unproved, worst.z, spent)
