"""C*(x), the least conditional risk that a hypothesis set reaches at a point."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hbounds.errors import InputError
from hbounds.interval import Interval
from hbounds.losses.auxiliaries import ConvexAuxiliary, Exponential, Hinge, RhoMargin, Softplus
from hbounds.losses.base import Loss, PlainLoss
from hbounds.losses.families import ConstrainedLoss, MaxLoss, SoftmaxLoss, SumLoss
from hbounds.losses.spec import LossSpec
from hbounds.theory import closed_forms, solvers
from hbounds.theory.curvature import has_derivatives
from hbounds.theory.numerical import best_scores

_CHUNK = 2**20  # values in one [rows, c, c] tensor


def minimal_conditional_risk(loss: Loss, p: Any, box: Any = math.inf) -> tuple[Tensor, Tensor]:
    """Both ends of C* over scores in [−box, box], in float64: p [n, c] -> two [n].

    `box` is one number or one for each row. For a loss known only as a function the upper end is
    the best found, and the lower end is −∞ unless the loss supplies it.
    """
    p = torch.as_tensor(p, dtype=torch.float64).detach()
    if p.ndim < 1 or p.shape[-1] < 2 or not (p >= 0).all() or ((p.sum(-1) - 1).abs() > 1e-4).any():
        raise InputError("p: each row must be 2 or more probabilities, non-negative, with sum 1")
    shape = p.shape[:-1]
    box = torch.as_tensor(box, dtype=p.dtype, device=p.device).expand(shape).reshape(-1, 1)
    if not (box >= 0).all():
        raise InputError("box: a half-width cannot be negative; use inf for a complete set")
    p = (p / p.sum(-1, keepdim=True)).reshape(-1, p.shape[-1])
    if not isinstance(loss, PlainLoss):  # a user's loss may treat the labels unequally
        p = p.sort(descending=True).values
    # One-hot labels make most rows the same problem.
    distinct, back = torch.cat([p, box], -1).unique(dim=0, return_inverse=True)
    chunks = distinct.split(max(1, _CHUNK // p.shape[-1] ** 2))
    parts = [_solve(loss, rows[:, :-1].contiguous(), rows[:, -1]) for rows in chunks if len(rows)]
    lo, hi = (torch.cat(ends) for ends in zip(*parts or [Interval.exact(p[:, 0])], strict=True))
    return lo[back].reshape(shape), hi[back].reshape(shape)


def _solve(loss: Loss, p: Tensor, box: Tensor) -> Interval:
    complete = bool(box.isinf().all())
    match loss:
        case MaxLoss(ConvexAuxiliary() | RhoMargin() as auxiliary, 0.0):
            return Interval.exact(closed_forms.max_family(auxiliary, p, box))
        case MaxLoss(Softplus(T, 0.0), temperature) if complete and temperature == T:
            return Interval.exact(T * closed_forms.entropy(p))
        case SumLoss(Hinge(1.0)):
            return Interval.exact(closed_forms.sum_piecewise(p, 2 * box, capped=False))
        case SumLoss(RhoMargin(rho)):
            return Interval.exact(closed_forms.sum_piecewise(p, 2 * box / rho, capped=True))
        case SumLoss(Exponential()) if complete:
            return Interval.exact(closed_forms.sum_exponential(p))
        case ConstrainedLoss(RhoMargin(rho)):
            return Interval.exact(closed_forms.constrained_rho(rho, p, box))
        case ConstrainedLoss(ConvexAuxiliary() as auxiliary):
            return solvers.separable(auxiliary, p, box)
        case SoftmaxLoss(q):
            return solvers.softmax_power(q, p, box)
    if has_derivatives(loss):
        return solvers.newton(loss, p, box)
    lo, hi = torch.full_like(box, -math.inf), torch.full_like(box, math.inf)
    if not isinstance(loss, PlainLoss):
        lo = torch.zeros_like(box)  # an auxiliary is never negative
    elif loss.minimal_risk:
        lo, hi = loss.minimal_risk(p, box)
    if hi.isinf().any():
        hi = hi.minimum(best_scores(loss, p, box)[1])
    return Interval(lo.minimum(hi), hi)


def compare_minimum(spec: LossSpec, classes: int) -> None:
    """Verdicts trust a supplied C*, so refuse one that plain search contradicts."""
    loss = spec.build()
    p = (
        (2 * torch.randn(8, classes, generator=torch.Generator().manual_seed(0)))
        .double()
        .softmax(-1)
    )
    claimed = minimal_conditional_risk(loss, p)[0]
    found = best_scores(loss, p, torch.full((len(p),), math.inf, dtype=p.dtype))[1]
    if (wrong := claimed > found + 1e-6).any():
        row = int(wrong.nonzero()[0, 0])
        raise InputError(
            f"{spec.minimal_risk} gives {claimed[row]:.6g} at p = "
            f"{p[row].round(decimals=3).tolist()}, but some scores reach {found[row]:.6g}; "
            "correct it, or remove minimal_risk"
        )


@dataclass(frozen=True)
class ScoreRange:
    """How far a set's scores reach at each point.

    `over_ball` is s_γ(x), the range at the point of the perturbation set nearest the origin, and
    is s(x) without an adversary. `constant` is s(0), which the constant members reach everywhere.
    """

    over_ball: Interval
    constant: float
    adversarial: bool


def surrogate_minimum(loss: Loss, p: Tensor, reach: ScoreRange) -> Interval:
    """C* of a loss, or of its supremum over the ball, [n]."""
    widest = Interval(*minimal_conditional_risk(loss, p, reach.over_ball.hi))
    if not reach.adversarial or math.isinf(reach.constant):
        return widest
    # Only for max/rho is the other labels' loss capped, so that a sloping member costs nothing.
    sloping = isinstance(loss, MaxLoss) and isinstance(loss.auxiliary, RhoMargin)
    attained = reach.over_ball.lo if sloping else reach.constant
    return Interval(widest.lo, minimal_conditional_risk(loss, p, attained)[1])


def target_minimum(p: Tensor, reach: ScoreRange) -> Interval:
    """Lemmas 3 and 11, [n]. Where all scores are 0 the last label wins, and none is robust."""
    stuck = torch.ones_like(p[:, 0]) if reach.adversarial else 1 - p[:, -1]
    free = 1 - p.amax(-1)
    return Interval(
        free.where(reach.over_ball.hi > 0, stuck), free.where(reach.over_ball.lo > 0, stuck)
    )
