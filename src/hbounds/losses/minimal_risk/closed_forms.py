"""Minimal conditional risks that need no search.

Throughout, p is [n, c], sorted with the likeliest label first, and `box` is the half-width
of the score range, [n], which may be infinite.
"""

import math
from typing import Any

import torch
from torch import Tensor

from hbounds.losses.base import expectation


def max_family(auxiliary: Any, p: Tensor, box: Tensor) -> Tensor:
    """Every label but the predicted one loses at least Φ(−m), so the rest may as well tie."""
    weights = torch.stack([p[:, 0], p[:, 1:].sum(-1)], -1)
    odds = weights[:, 0].log() - weights[:, 1].log()
    if auxiliary.ramp:
        best = torch.full_like(odds, auxiliary.rho)
    else:
        best = auxiliary.best_margin(odds).where(odds > 0, 0.0)
    margin = best.minimum(2 * box)
    return expectation(weights, auxiliary(torch.stack([margin, -margin], -1)))


def sum_exponential(p: Tensor) -> Tensor:
    """On a complete set."""
    return (p.sqrt().sum(-1).square() - 1).clamp(min=0)


def entropy(p: Tensor) -> Tensor:
    """The logistic loss on a complete set."""
    return torch.special.entr(p).sum(-1)


def sum_piecewise(p: Tensor, width: Tensor, capped: bool) -> Tensor:
    """`sum/hinge`, or `sum/rho` if `capped`, with the scores' range `width` in units of the margin.

    On scores sorted like p both are convex with corners at whole differences. So a whole width
    has a minimizer on whole levels, and C* is linear between whole widths. The levels split the
    labels into runs, found by dynamic programming over where each run ends.
    """
    n, c = p.shape
    ranks = torch.arange(c + 1, dtype=p.dtype, device=p.device)
    width = width.clamp(max=c - 1)
    sorted_risk = p @ ranks[:c]
    if capped and bool((width == c - 1).all()):
        return sorted_risk
    tail = torch.cat([p.flip(-1).cumsum(-1).flip(-1), p.new_zeros(n, 1)], -1)
    # run[i, j] is the cost of putting labels i to j − 1 on one level, below all earlier ones.
    run = (tail[:, :, None] - tail[:, None, :]) * (ranks - 1)
    if not capped:
        run += (ranks * tail)[:, :, None]
    run.masked_fill_(ranks[:, None] >= ranks, math.inf)
    best = run[:, 0]
    by_width = [best[:, c]]
    for _ in range(math.ceil(float(width.max()))):
        best, before = best.minimum((best[:, :, None] + run).amin(1)), best
        by_width.append(best[:, c])
        if torch.equal(best, before):
            break
    values = torch.stack(by_width, -1)
    below, above = (
        values.gather(-1, end.long().clamp(max=len(by_width) - 1)[:, None])[:, 0]
        for end in (width.floor(), width.ceil())
    )
    return below.lerp(above, width.frac())


def constrained_rho(rho: float, p: Tensor, box: Tensor) -> Tensor:
    """The k likeliest labels rise to pay for pushing down the least likely; take the best k."""
    c = p.shape[-1]
    box = box.clamp(max=c * rho)[:, None]
    depth = box.clamp(max=rho)
    weights = (1 - p).flip(-1)
    place = torch.arange(c, device=p.device)
    savings = [
        (weights * (k * box - place * depth).clamp(min=0).minimum(depth))[:, : c - k].sum(-1)
        for k in range(1, c)
    ]
    return (c - 1 - torch.stack(savings).amax(0) / rho).clamp(min=0)
