"""Whether a model's prediction survives every perturbation: attack, relax, then solve."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.adversary import milp
from hbounds.adversary.branching import branch_and_bound
from hbounds.adversary.pgd import Worst
from hbounds.adversary.relaxation import Neighbourhood
from hbounds.adversary.search import Aim, Search
from hbounds.hypotheses.layers import AffineStack, LinearStack
from hbounds.interval import Interval
from hbounds.losses.base import margin_ascent, rival_differences

TARGETS = 9  # the closest rivals that are attacked one by one
_MARGIN = Aim(lambda scores, own: -rival_differences(scores, own).amin(-1), margin_ascent)
_DIFFERENCE = Aim(lambda scores, f: -(scores * f).sum(-1), lambda scores, f: -f)


@dataclass
class Allowance:
    """What one evaluation may still spend: branches, and programs of so many nodes each."""

    branches: int
    programs: int
    nodes: int


@dataclass(frozen=True)
class Robustness:
    """`robust` is 1 from below where certified, and 0 from above where `z` [n, d] breaks it."""

    robust: Interval
    z: Tensor


def robustness(
    search: Search, x: Tensor, labels: Tensor, certify: Tensor, restarts: int, allowance: Allowance
) -> Robustness:
    """Of each point's label. Certificates are tried where the mask `certify` [n] is set."""
    model, threat = search.model, search.threat
    clean = model.scores(x[None])[0]
    eye = torch.eye(clean.shape[-1], dtype=x.dtype, device=x.device)
    own = eye[labels]
    if isinstance(model, LinearStack):
        around = Neighbourhood.of(model, x, threat)
        least, rival = _margin_bounds(around, labels, eye).min(-1)
        z = around.ball.steepest((eye[rival] - own) @ around.weight)
        return Robustness(Interval(least > around.rounding, least > 0), z)

    worst = Worst(torch.zeros_like(x), _MARGIN.value(clean, own))
    lower = torch.full_like(own, -math.inf).masked_fill(own > 0, math.inf)

    def offer(rows: Tensor, z: Tensor) -> None:
        """Keep the worst of several z for each point."""
        found = search.judge(x[rows], own[rows], _MARGIN, z)
        worst.value.scatter_reduce_(0, rows, found.value, "amax")
        winners = (found.value == worst.value[rows]).nonzero()[:, 0]
        chosen = torch.full_like(labels, -1).scatter_reduce_(0, rows[winners], winners, "amax")
        worst.z[chosen >= 0] = found.z[chosen[chosen >= 0]]

    def open_pairs(among: Tensor) -> tuple[Tensor, Tensor]:
        rows, rivals = (among & (lower <= 0) & (worst.value < 0)[:, None]).nonzero().T
        return rows, rivals

    if len(rows := (worst.value < 0).nonzero()[:, 0]):
        offer(rows, search.climb(x[rows], own[rows], _MARGIN).z)
    certifiable = certify[:, None] & isinstance(model, AffineStack)
    if isinstance(model, AffineStack) and certify.any():
        around = Neighbourhood.of(model, x, threat)
        rows = (certify & (worst.value < 0)).nonzero()[:, 0]
        lower[rows] = _margin_bounds(around[rows], labels[rows], eye) - around.rounding[rows, None]
    closest = rival_differences(clean, own).argsort(-1).argsort(-1) < TARGETS
    for _ in range(restarts):
        rows, rivals = open_pairs(closest)
        if len(rows):
            offer(rows, search.climb(x[rows], own[rows] - eye[rivals], _DIFFERENCE).z)

    rows, rivals = open_pairs(certifiable)
    if len(rows):
        functions = own[rows] - eye[rivals]
        decided = branch_and_bound(around, functions, rows, allowance.branches)
        allowance.branches -= decided.nodes
        lower[rows[decided.certified], rivals[decided.certified]] = math.inf
        if (left := ~decided.certified).any():
            offer(
                rows[left],
                search.climb(x[rows[left]], functions[left], _DIFFERENCE, decided.z[left]).z,
            )
            offer(rows[left], decided.z[left])

    if certifiable.any() and milp.solves(threat.norm):
        rows, rivals = open_pairs(certifiable)
        # Points with the least left to prove come first, so that the allowance settles the most.
        order = lower.clamp(max=0).sum(-1)[rows].argsort(descending=True, stable=True)
        given_up = -1
        for row, rival in zip(rows[order].tolist(), rivals[order].tolist(), strict=True):
            if allowance.programs <= 0:
                break
            if row == given_up:
                continue
            allowance.programs -= 1
            point = labels.new_tensor([row])
            answer = milp.settle(around[point], own[row] - eye[rival], allowance.nodes)
            if answer.certified:
                lower[row, rival] = math.inf
                continue
            given_up = row
            if answer.z is not None:
                offer(point, answer.z[None])
    unbroken = worst.value < 0
    return Robustness(Interval(unbroken & (lower > 0).all(-1), unbroken), worst.z)


def _margin_bounds(around: Neighbourhood, labels: Tensor, eye: Tensor) -> Tensor:
    """Lower bounds on the label's lead over each rival, [n, c]; ∞ over itself."""
    bounds = eye.new_empty(len(labels), len(eye))
    for label in labels.unique().tolist():
        rows = (labels == label).nonzero()[:, 0]
        bounds[rows] = around[rows].lower_bounds(eye[label] - eye)
        bounds[rows, label] = math.inf
    return bounds
