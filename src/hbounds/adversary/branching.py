"""Branch and bound on a ReLU network's units, for many margins at once, under any of the norms.

A margin is Σ a_h·relu(pre_h). Each unit is replaced by a line y_h·pre_h + lift_h that lies below
a_h·relu(pre_h) on its node, and the lines' sum has a closed-form minimum over the ball. Where
a_h > 0, any y_h in [0, a_h] will do. Where a_h < 0 the line is the chord, until the unit is split:
then y_h ≤ a_h will do where pre_h ≥ 0, and y_h ≥ 0 where pre_h ≤ 0. So every y in its range proves
a bound, and the search for a good one need not be exact.
"""

import math
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from hbounds.adversary.relaxation import Neighbourhood

_ROOT_STEPS, _STEPS = 30, 10
_MOST_VALUES = 2**22  # in one tensor over the open nodes


@dataclass(frozen=True)
class Decided:
    """For each margin: whether it is proved positive, and the most damaging z that was met."""

    certified: Tensor
    z: Tensor
    nodes: int


@dataclass(frozen=True)
class _Nodes:
    margin: Tensor  # which one, [nodes]
    least: Tensor  # the range of y, and the lines' intercepts: [nodes, units]
    most: Tensor
    lift: Tensor
    y: Tensor
    z: Tensor

    def __getitem__(self, rows: Tensor) -> "_Nodes":
        return _Nodes(*(getattr(self, field.name)[rows] for field in fields(self)))


def branch_and_bound(
    around: Neighbourhood, functions: Tensor, points: Tensor, budget: int
) -> Decided:
    """Margin i is `functions[i]` of the scores around `around[points[i]]`.

    A point's margins are dropped together once one is broken, or to keep within `budget` nodes.
    """
    assert around.outer is not None
    weights = functions @ around.outer
    chord, lift = (part[points] for part in around.chords())
    free, y = (weights > 0) & (lift > 0), weights * chord
    z = y.new_zeros(len(y), around.weight.shape[1])
    margins = torch.arange(len(y), device=y.device)
    nodes = _Nodes(
        margins, y.masked_fill(free, 0), weights.where(free, y), weights.clamp(max=0) * lift, y, z
    )
    worst, worst_z = torch.full_like(y[:, 0], math.inf), z.clone()
    dropped = torch.zeros(len(around.centre), dtype=torch.bool, device=y.device)
    unproved = torch.zeros_like(margins, dtype=torch.bool)
    spent, steps = 0, _ROOT_STEPS
    # Units along which the margin cannot move have no say in the step sizes.
    sizes = around.weight.norm(dim=1).clamp(min=1e-30)
    coupling = float(torch.linalg.matrix_norm(around.weight / sizes[:, None], 2)) or 1.0
    while len(nodes.margin):
        near, a = around[points[nodes.margin]], weights[nodes.margin]
        nodes = _improved(nodes, near, a, sizes, coupling, steps)
        pre = near.centre + nodes.z @ near.weight.T
        value = (a * pre.relu()).sum(-1)
        worst.scatter_reduce_(0, nodes.margin, value, "amin")
        leaders = value == worst[nodes.margin]
        worst_z[nodes.margin[leaders]] = nodes.z[leaders]
        dropped[points[worst <= 0]] = True

        fall = near.ball.support(-(nodes.y @ near.weight)[:, None])[:, 0]
        live = ~((nodes.y * near.centre + nodes.lift).sum(-1) - fall > near.rounding)
        # Split where the chord gives away most, at this z and at its worst.
        loss = (a * pre.relu() - nodes.y * pre).where(nodes.lift < 0, 0.0) - 1.3 * nodes.lift
        given_away, unit = loss.max(-1)
        dropped[points[nodes.margin[live & (given_away <= 0)]]] = True
        room = min((budget - spent) // 4, _MOST_VALUES // (2 * max(near.weight.shape)))
        counts = torch.bincount(points[nodes.margin[live]], minlength=len(dropped)) * ~dropped
        order = counts.argsort(stable=True)
        dropped[order] |= (counts[order].cumsum(0) > room) & (counts[order] > 0)
        lost = live & dropped[points[nodes.margin]]
        unproved[nodes.margin[lost]] = True
        rows = (live & ~lost).nonzero()[:, 0]
        nodes = _split(nodes[rows.repeat(2)], unit[rows].repeat(2), a[rows, unit[rows]])
        spent, steps = spent + len(nodes.margin), _STEPS
    return Decided(~unproved, worst_z, spent)


def _split(nodes: _Nodes, unit: Tensor, weight: Tensor) -> _Nodes:
    """The first half of the nodes gets the unit on, and the second half gets it off."""
    rows, unbounded = torch.arange(len(unit), device=unit.device), torch.full_like(weight, math.inf)
    nodes.least[rows, unit] = torch.cat([-unbounded, 0 * weight])
    nodes.most[rows, unit] = torch.cat([weight, unbounded])
    nodes.y[rows, unit] = torch.cat([weight, 0 * weight])
    nodes.lift[rows, unit] = 0
    return nodes


def _improved(
    nodes: _Nodes, near: Neighbourhood, a: Tensor, sizes: Tensor, coupling: float, steps: int
) -> _Nodes:
    """Primal-dual steps (Chambolle and Pock, 2011) on min over z, max over y, in float32."""
    ball, features = near.ball.map(Tensor.float), near.weight.shape[1]
    length = ball.radius * (math.sqrt(features) if math.isinf(ball.order) else 1)
    balance = 4 * length / (a * sizes).norm(dim=1, keepdim=True).clamp(min=1e-30)
    z_step, y_step = (balance / coupling).float(), (2 / (balance * coupling * sizes**2)).float()
    weight, centre, least, most, y, z = (
        t.float() for t in (near.weight, near.centre, nodes.least, nodes.most, nodes.y, nodes.z)
    )
    for _ in range(steps):
        moved = ball.project_(torch.addcmul(z, y @ weight, z_step, value=-1))
        pre = torch.addmm(centre, z.lerp_(moved, 2.0), weight.T)
        y, z = y.addcmul_(pre, y_step).clamp_(min=least).clamp_(max=most), moved
    y = y.double().nan_to_num_(0.0, 0.0, 0.0).clamp_(min=nodes.least).clamp_(max=nodes.most)
    return replace(nodes, y=y, z=near.ball.project_(z.double().nan_to_num_(0.0, 0.0, 0.0)))
