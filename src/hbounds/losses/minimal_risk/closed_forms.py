"""Minimal conditional risks that are known exactly.

Throughout, p is [n, c], sorted with the likeliest label first, and `box` is the half-width of the
scores' range, [n], which may be infinite. Each function returns C*, [n].
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.losses.base import expectation


def max_family(auxiliary: Any, p: Tensor, box: Tensor) -> Tensor:
    """Of Φ(margin), for a solvable Φ or the ρ-margin.

    If the predicted label leads by m, every other label loses at least Φ(−m), and just that if they
    all tie. So with P = p_1, C* is the least P·Φ(m) + (1 − P)·Φ(−m) over 0 ≤ m ≤ 2·box.
    """
    weights = torch.stack([p[:, 0], p[:, 1:].sum(-1)], dim=-1)
    log_odds = weights[:, 0].log() - weights[:, 1].log()
    if auxiliary.ramp:
        free_margin = torch.full_like(log_odds, auxiliary.rho)
    else:
        free_margin = torch.where(log_odds > 0, auxiliary.best_margin(log_odds), 0.0)
    margin = torch.minimum(free_margin, 2 * box)
    return expectation(weights, auxiliary(torch.stack([margin, -margin], dim=-1)))


def sum_exponential(p: Tensor) -> Tensor:
    """Of `sum/exp` on a complete set: (Σ_y √p_y)² − 1, at the scores ½·log p."""
    return (p.sqrt().sum(-1).square() - 1).clamp(min=0)


def entropy(p: Tensor) -> Tensor:
    """Of the logistic loss on a complete set: −Σ_y p_y log p_y, at the scores log p."""
    return torch.special.entr(p).sum(-1)


def sum_piecewise(p: Tensor, width: Tensor, capped: bool) -> Tensor:
    """Of `sum/hinge`, or of `sum/rho` if `capped`. `width`, [n], is 2·box in units of the margin.

    On scores that are sorted like p, both risks are convex, with corners only at whole differences.
    So for a whole width some minimizer has its scores on whole levels, and between two whole widths
    C* is linear.
    """
    classes = p.shape[1]
    width = width.clamp(max=classes - 1)  # which gives every label a level of its own
    if capped and bool((width == classes - 1).all()):
        # Each label then loses 1 to each likelier one.
        return p @ torch.arange(classes, dtype=p.dtype, device=p.device)

    by_width = _least_risks_on_levels(p, math.ceil(float(width.max())), capped)
    last = by_width.shape[1] - 1
    rows = torch.arange(len(p), device=p.device)
    narrower = by_width[rows, width.floor().long().clamp(max=last)]
    wider = by_width[rows, width.ceil().long().clamp(max=last)]
    return narrower.lerp(wider, width.frac())


def _least_risks_on_levels(p: Tensor, max_width: int, capped: bool) -> Tensor:
    """The least risk at the widths 0, 1, …, [n, widths], up to where more width stops helping.

    The levels split the sorted labels into runs, and dynamic programming finds where each run ends.
    """
    classes = p.shape[1]
    index = torch.arange(classes + 1, dtype=p.dtype, device=p.device)
    tail_mass = pad(p.flip(-1).cumsum(-1).flip(-1), (0, 1))  # of the labels from each index on

    # run_cost[:, i, j] is for putting the labels i to j − 1 on one level, just below the last. Each
    # of them loses 1 to each of the j − 1 other labels on or above its level.
    run_mass = tail_mass[:, :, None] - tail_mass[:, None, :]
    run_cost = run_mass * (index - 1)
    if not capped:
        # With the hinge, the step down also costs each label from i on 1 more for each before i.
        run_cost = run_cost + (index * tail_mass)[:, :, None]
    run_cost = run_cost.masked_fill(index[:, None] >= index, math.inf)

    # least[:, j] is the least cost of the first j labels, on the levels that are allowed so far.
    least = run_cost[:, 0]
    by_width = [least[:, classes]]
    for _ in range(max_width):
        with_another_level = torch.minimum(least, (least[:, :, None] + run_cost).amin(1))
        if torch.equal(with_another_level, least):
            break
        least = with_another_level
        by_width.append(least[:, classes])
    return torch.stack(by_width, dim=-1)


def constrained_rho(rho: float, p: Tensor, box: Tensor) -> Tensor:
    """Of `constrained/rho`, whose risk is Σ_y (1 − p_y)·min(1, (1 + s_y/ρ)₊) with Σ_y s_y = 0.

    At s = 0 that is c − 1. Raising a score costs nothing, and lowering one by up to ρ saves in
    proportion. So the k likeliest labels rise to the top of the box, and that budget of k·box is
    spent on lowering the others, the least likely first. The best k is taken.
    """
    classes = p.shape[1]
    box = box.clamp(max=classes * rho)[:, None]  # with which one label can pay for all the others
    useful_depth = box.clamp(max=rho)
    weights = (1 - p).flip(-1)
    spent_before = torch.arange(classes, device=p.device) * useful_depth
    savings = []
    for raised in range(1, classes):
        depths = torch.minimum((raised * box - spent_before).clamp(min=0), useful_depth)
        savings.append((weights * depths)[:, : classes - raised].sum(-1))
    return (classes - 1 - torch.stack(savings).amax(0) / rho).clamp(min=0)
