"""C*(x), the least conditional risk that a hypothesis set reaches at a point."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from hbounds.core.errors import InputError
from hbounds.core.interval import ROUNDING, Interval
from hbounds.core.score_range import ScoreRange
from hbounds.core.tensors import distinct_rows_of
from hbounds.losses.base import Loss, widest
from hbounds.losses.minimal_risk.numerical import best_scores
from hbounds.losses.spec import LossLike, LossSpec
from hbounds.losses.user import try_out

_CHUNK = 2**20  # values in one [rows, c, c] tensor
_REMEMBERED = 2**14  # values in a batch of problems whose answer is kept


def minimal_conditional_risk(loss: LossLike, p: Any, box: Any = math.inf) -> tuple[Tensor, Tensor]:
    """Both ends of C* over scores in [−box, box], in float64: p [n, c] -> two [n].

    `box` is one number or one for each row. For a loss known only as a function the upper end is
    the best found, and the lower end is −∞, or 0 if it is declared non-negative.
    """
    loss = loss if isinstance(loss, Loss) else LossSpec.parse(loss).load()
    p = torch.as_tensor(p, dtype=torch.float64).detach()
    if p.ndim < 1 or p.shape[-1] < 2 or not (p >= 0).all() or ((p.sum(-1) - 1).abs() > 1e-4).any():
        raise InputError("p: each row must be 2 or more probabilities, non-negative, with sum 1")
    shape = p.shape[:-1]
    box = torch.as_tensor(box, dtype=p.dtype, device=p.device).expand(shape).reshape(-1, 1)
    if not (box >= 0).all():
        raise InputError("box: a half-width cannot be negative; use inf for a complete set")
    p = p.reshape(-1, classes := p.shape[-1])

    def problems(rows: slice) -> Tensor:
        some = p[rows] / p[rows].sum(-1, keepdim=True)
        some = some.sort(descending=True).values if loss.order_preserving else some
        return torch.cat([some, box[rows]], -1)

    # One-hot labels make most rows the same problem.
    distinct, back, _ = distinct_rows_of(problems, len(p), classes)
    chunks = distinct.split(rows_at_once(loss, distinct[:, :-1]))
    kept = loss.hand_derived and p.device.type == "cpu" and distinct.numel() <= _REMEMBERED
    parts = [
        _remembered(loss, classes, rows.numpy().tobytes()) if kept else _solve(loss, rows)
        for rows in chunks
        if len(rows)
    ]
    lo, hi = (torch.cat(ends) for ends in zip(*parts or [Interval.exact(p[:, 0])], strict=True))
    return lo[back].reshape(shape), hi[back].reshape(shape)


def rows_at_once(loss: Loss, p: Tensor) -> int:
    """A solver may hold c × c values for each. A search takes only the labels that have mass."""
    searched = loss.minimum_source == "numerical"
    return max(1, _CHUNK // (p.shape[1] * (widest(p) if searched else p.shape[1])))


def normalized(mass: Tensor) -> tuple[Tensor, Tensor]:
    """Label weights [n, c] as their total, [n], times a distribution."""
    total = mass.sum(-1, keepdim=True)
    total = total.where((total - 1).abs() > 1e-12, 1.0)
    return total[..., 0], (mass / total).masked_fill_(total == 0, 1 / mass.shape[-1])


def weighted_minimum(loss: Loss, mass: Tensor, box: Any) -> Interval:
    """C* for label weights that need not sum to 1."""
    total, p = normalized(mass)
    ends = minimal_conditional_risk(loss, p, box)
    return Interval(*((total * end).where(total > 0, 0.0) for end in ends))


def rounding_of(loss: Loss) -> float:
    """By how much a risk may fall short of C*. A user's formula may pass through float32."""
    return 1e-6 if loss.minimum_source == "supplied" else ROUNDING


@lru_cache(maxsize=512)
def _remembered(loss: Loss, classes: int, rows: bytes) -> Interval:
    """Every complete set poses the same problems, at every γ."""
    return _solve(
        loss, torch.frombuffer(bytearray(rows), dtype=torch.float64).view(-1, classes + 1)
    )


def _solve(loss: Loss, rows: Tensor) -> Interval:
    p, box = rows[:, :-1].contiguous(), rows[:, -1]
    lo, hi = loss.minimum(p, box)
    if hi.isinf().any():
        hi = hi.minimum(best_scores(loss, p, box)[1])
    return Interval(lo, hi).checked("C*", rounding_of(loss))


def tried(spec: LossSpec, classes: int) -> Loss:
    """The loss, once a user's code in it has passed every trial at this number of classes."""
    spec.require(classes)
    loss = spec.load()
    if spec.code:
        try_out(loss, spec.code, classes)
    if spec.minimal_risk:
        _compare_minimum(spec, classes)
    return loss


def _compare_minimum(spec: LossSpec, classes: int) -> None:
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
            "correct minimal_risk, or leave it out"
        )


def surrogate_minimum(loss: Loss, mass: Tensor, ranges: ScoreRange) -> Interval:
    """C* of a loss, or of its supremum over the ball, [n]."""
    widest = weighted_minimum(loss, mass, ranges.over_ball.hi)
    if ranges.constant is None:
        return Interval(widest.lo, torch.full_like(widest.lo, math.inf))
    if not ranges.adversarial or math.isinf(ranges.constant):
        return widest
    # Only for max/rho is the other labels' loss capped, so that a sloping member costs nothing.
    attained = ranges.over_ball.lo if loss.margin_based and loss.ramp else ranges.constant
    return Interval(widest.lo, weighted_minimum(loss, mass, attained).hi)
