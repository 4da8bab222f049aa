"""Lower ends of a solvable loss's least value, once a linear function is added to it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.losses.base import centred
from hbounds.losses.minimal_risk.curvature import expand_at, risks_at
from hbounds.losses.terms import FamilyLoss

_WIDTHS = (0.1, 0.02, 0.004, 0.001)
_STEPS = 25  # at each width
_HALVINGS = ((0,), (1,), (2, 3), (4, 6), (8, 11, 15, 19))  # of a step, tried together
_LONGEST = 4.0  # step, in the scores


def least_with_multipliers(loss: FamilyLoss, multipliers: Tensor) -> Tensor:
    """The infimum of ℓ + Σ_j pull_j·t_j over all terms t, [..., c] -> [...]."""
    auxiliary: Any = loss.auxiliary

    def of_auxiliary(pull: Tensor) -> Tensor:
        t = auxiliary.where_pull(pull)
        return (auxiliary(t) + pull * t).where(t.isfinite(), t.clamp(max=0)).where(pull > 0, 0.0)

    if loss.softness is None:
        return of_auxiliary(multipliers).sum(-1)
    total = multipliers.sum(-1)
    entropy = torch.special.entr(multipliers).sum(-1) - torch.special.entr(total)
    return of_auxiliary(total) + loss.softness * entropy


class Tilted(NamedTuple):
    """A `lower` end [n], from the plane with these `multipliers` [n, c, c], which cost `spare`.

    The `upper` end is the value at the `scores`.
    """

    lower: Tensor
    multipliers: Tensor
    spare: Tensor
    upper: Tensor
    scores: Tensor


def _with_penalty_(hessian: Tensor, stiffness: Tensor, own: Tensor) -> Tensor:
    """Add that of Σ_j stiffness_j·(s_j − s_own)²/2."""
    stiffness = stiffness.to(hessian)
    hessian.diagonal(0, 1, 2).add_(stiffness.addcmul(own, stiffness.sum(-1, keepdim=True)))
    hessian.addcmul_(own[..., None], stiffness[:, None], value=-1)
    return hessian.addcmul_(stiffness[..., None], own[:, None], value=-1)


def tilted_minimum(
    loss: FamilyLoss,
    p: Tensor,
    tilt: Tensor,
    start: Tensor,
    box: float,
    wanted: Callable[[Tilted], Tensor],
    top: Tensor | None = None,
) -> Tilted:
    """Of C(s, p) − ⟨tilt, s⟩ over centred scores within ±`box`, with any label `top` [n] on top.

    Newton's method only looks for a good tangent plane, for the rows that are still `wanted`. Each
    plane's own minimum is a lower end, and so is that of the plane plus any non-negative multiples
    of s_j − s_top.
    """
    classes = p.shape[1]
    own = 0 * p if top is None else one_hot(top, classes).to(p)

    def excess(s: Tensor, rows: Tensor) -> Tensor:
        return 0 * s if top is None else (s - s.gather(1, top[rows, None])).relu_()

    def value(s: Tensor, rows: Tensor, width: float) -> Tensor:
        risk = risks_at(loss.smoothed(width), s, p[rows])
        return risk + (excess(s, rows).square() / (2 * width) - tilt[rows] * s).sum(-1)

    def offer(rows: Tensor) -> None:
        s = centred(scores[rows] - excess(scores[rows], rows))
        upper = risks_at(loss, s, p[rows]) - (tilt[rows] * s).sum(-1)
        better = upper < best.upper[rows]
        best.upper[rows[better]], best.scores[rows[better]] = upper[better], s[better]

    scores, far = centred(start), torch.full_like(p[:, 0], math.inf)
    best = Tilted(-far, p.new_zeros(*p.shape, classes), 0 * p[:, 0], far, scores.clone())
    offer(torch.arange(len(p), device=p.device))
    for width in _WIDTHS:
        rows = wanted(best).nonzero()[:, 0]
        before = value(scores[rows], rows, width)
        for count in range(_STEPS if len(rows) else 0):
            s, over = scores[rows], excess(scores[rows], rows) / width
            local = expand_at(loss, s, p[rows], width)
            slope = local.gradient()
            left = centred(slope - tilt[rows] + over - own[rows] * over.sum(-1, keepdim=True))
            spare = box * left.abs().sum(-1)
            lower = local.floor - (slope * s).sum(-1) - spare
            better = (lower > best.lower[rows]).nonzero()[:, 0]
            multipliers, improved = local.pairs.spread(local.pull), rows[better]
            for kept, found in zip(best, (lower, multipliers, spare), strict=False):
                kept.index_copy_(0, improved, found.index_select(0, better))

            settled = spare < width / 100
            if len(offered := rows if count % 3 == 2 else rows[settled]):
                offer(offered)
            going = ~settled & wanted(best)[rows]
            if not going.any():
                break
            hessian = _with_penalty_(local.hessian(), (over > 0) / width, own[rows])[going]
            if loss.zero_sum:
                hessian = centred(centred(hessian).mT)
            rows, s, left, before = rows[going], s[going], left[going], before[going]
            damping = left.abs().amax(-1, keepdim=True) / _LONGEST + 1e-13
            hessian.add_(1 / classes).diagonal(0, 1, 2).add_(damping)
            step = torch.linalg.solve_ex(hessian, left)[0]

            todo = torch.arange(len(rows), device=p.device)
            for halvings in _HALVINGS:
                trials = s[todo] - step[todo] * p.new_tensor(halvings).neg().exp2()[:, None, None]
                values = value(trials.flatten(0, 1), rows[todo].repeat(len(halvings)), width)
                values = values.view(len(halvings), -1)
                fell, first = (values <= before[todo] + 1e-14).max(0)
                at = first[fell], fell
                scores[rows[todo[fell]]], before[todo[fell]] = trials[at], values[at]
                if not len(todo := todo[~fell]):
                    break
    return best
