"""Minimal conditional risks found by iteration, each with a dual bound for its lower end.

Throughout, p is [n, c], sorted with the likeliest label first, and `box` is [n].
"""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.core.interval import Interval
from hbounds.losses.auxiliaries import ConvexAuxiliary
from hbounds.losses.base import expectation
from hbounds.losses.minimal_risk.curvature import expand_at, risks_at
from hbounds.losses.terms import FamilyLoss

PRECISION = 1e-10


def separable(auxiliary: ConvexAuxiliary, p: Tensor, box: Tensor) -> Interval:
    """A constrained loss, Σ (1 − p_y) Φ(−h_y): bisect on the multiplier of Σ h_y = 0."""
    c = p.shape[-1]
    weights = 1 - p
    weights[:, 0] = p[:, 1:].sum(-1)  # 1 − p loses a tiny remainder
    # Where P < 1 no minimizer leaves this range; at P = 1 the risk left at its edge is negligible.
    limit = box.clamp(max=1000.0 * c)[:, None]

    def respond(log_price: Tensor) -> Tensor:
        return (-auxiliary.where_pull(log_price.exp() / weights)).clamp(-limit, limit)

    def risk(scores: Tensor) -> Tensor:
        return expectation(weights, auxiliary(-scores))

    low, high = torch.full_like(limit, -700.0), torch.full_like(limit, 5.0)
    for _ in range(64):
        middle = (low + high) / 2
        over = respond(middle).sum(-1, keepdim=True) > 0
        low, high = low.where(over, middle), middle.where(over, high)
    below, above = respond(low), respond(high)
    short, spare = below.sum(-1), above.sum(-1)
    mix = (short / (short - spare)).nan_to_num(0.0).clamp(0, 1)
    scores = below.lerp(above, mix[:, None])
    # A sum that is still positive can be shed at no cost, since lower scores only help.
    upper = risk(scores)
    lower = (risk(below) - low[:, 0].exp() * short).maximum(risk(above) - high[:, 0].exp() * spare)
    return Interval(lower.clamp(min=0), upper)


@lru_cache(maxsize=256)
def saturation(loss: FamilyLoss, classes: int) -> tuple[float, float]:
    """A gap between sorted scores beyond which widening it gains at most the second value."""
    lead = torch.zeros(classes, dtype=torch.float64, device="cpu")
    lead[0] = 1
    leads = lead * 2 ** torch.arange(-20, 110, 0.25, dtype=lead.dtype, device="cpu")[:, None]
    values = loss(leads, leads[:, 1].long())
    first = int((values - values[-1] > PRECISION / 100).sum())
    return float(leads[first, 0]), float(values[first] - values[-1])


def newton(loss: FamilyLoss, p: Tensor, box: Tensor) -> Interval:
    """A smooth convex sum or soft-max loss, by projected Newton steps.

    The lower end is the tangent plane's minimum over the box. A complete set is replaced by a box
    wide enough that closing its gaps to `saturation` costs next to nothing, which is subtracted.
    """
    n, c = p.shape
    gap, cost = saturation(loss, c)
    limit = box.clamp(max=(c - 1) * gap / 2)[:, None]
    # The labels that no row gives any mass are only rivals, and stay at the bottom.
    k = int(p.any(0).nonzero().max()) + 1
    scores, p = pad(p.new_ones(n, k) * (k < c), (0, c - k), value=-1.0) * limit, p[:, :k]
    upper = risks_at(loss, scores, p)
    lower = torch.zeros_like(upper)
    rows = torch.arange(n, device=p.device)
    for _ in range(300):
        h, s = scores[rows], limit[rows]
        local = expand_at(loss, h, p[rows])
        gradient = local.gradient()
        plane = local.floor - (gradient * h + gradient.abs() * s).sum(-1)
        lower[rows] = lower[rows].maximum(plane)
        going = upper[rows] - lower[rows] > PRECISION
        if not going.any():
            break
        rows, h, s, gradient = rows[going], h[going], s[going], gradient[going]
        step = pad(
            _direction(local.hessian()[going], gradient[:, :k], h[:, :k], s, gap), (0, c - k)
        )
        scores[rows], upper[rows] = _backtrack(loss, p[rows], h, step, s, upper[rows])
    return Interval((lower - cost * (box > limit[:, 0])).clamp(min=0), upper)


def _direction(hessian: Tensor, gradient: Tensor, h: Tensor, limit: Tensor, gap: float) -> Tensor:
    # Damping by the gradient keeps steps finite where the loss is flat or linear.
    damping = gradient.abs().amax(-1, keepdim=True) / (4 * gap) + 1e-14 * hessian.amax(-1)
    hessian = hessian + (damping + 1e-300).diag_embed()
    edge = h.abs() >= limit
    held = edge & (gradient * h < 0)
    for _ in range(3):
        free = (~held).to(h.dtype)
        system = hessian * free[:, :, None] * free[:, None, :] + (1 - free).diag_embed()
        step = -torch.linalg.solve_ex(system, gradient * free)[0].nan_to_num(0.0, 0.0, 0.0)
        outward = edge & (step * h > 0)
        if not outward.any():
            break
        held |= outward
    return step


def _backtrack(
    loss: FamilyLoss, p: Tensor, h: Tensor, step: Tensor, limit: Tensor, risk: Tensor
) -> tuple[Tensor, Tensor]:
    rows = torch.arange(len(h), device=h.device)
    for halving in range(40):
        trial = (h[rows] + step[rows] / 2**halving).clamp(-limit[rows], limit[rows])
        value = risks_at(loss, trial, p[rows])
        # The last steps gain less than rounding, but still shrink the gradient.
        better = value <= risk[rows] + 1e-14 * (1 + risk[rows])
        h[rows[better]], risk[rows[better]] = trial[better], value[better]
        if not len(rows := rows[~better]):
            break
    return h, risk


def softmax_power(q: float, p: Tensor, box: Tensor) -> Interval:
    """Generalized cross-entropy with −1 < q ≤ 1, which is convex in the softmax s.

    The box lets s range over a polytope whose corners give the top k labels weight 1 and the
    rest e^(−2·box). At q = 1 a corner is best; otherwise s is a clipped power of p.
    """
    c = p.shape[-1]
    floor = (-2 * box).exp().clamp(min=1e-300)[:, None]
    count = torch.arange(1, c + 1, device=p.device)

    def best_corner(gain: Tensor) -> Tensor:
        top = gain.sort(descending=True).values.cumsum(-1)
        return ((top + floor * (top[:, -1:] - top)) / (count + floor * (c - count))).amax(-1)

    if q == 1:
        return Interval.exact(1 - best_corner(p))

    def softmax(shift: Tensor) -> Tensor:
        return (p.log() / (1 - q) + shift).clamp(floor.log(), torch.zeros_like(floor)).softmax(-1)

    def slack(s: Tensor) -> tuple[Tensor, Tensor]:
        gain = (p.log() + (q - 1) * s.log()).exp()
        return gain, (gain * s).sum(-1, keepdim=True)

    # At the optimum, an unclipped label's gain equals the mean gain.
    low = floor.log() - p[:, :1].log() / (1 - q)
    high = torch.full_like(floor, 750 / (1 - q))
    for _ in range(70):
        shift = (low + high) / 2
        logits = (p.log() / (1 - q) + shift).clamp(floor.log(), torch.zeros_like(floor))
        _, mean = slack(logits.softmax(-1))
        over = (1 - q) * (logits.logsumexp(-1, keepdim=True) - shift) < mean.log() - 1e-13
        low, high = low.where(over, shift), shift.where(over, high)

    def risk(log_s: Tensor) -> Tensor:
        return expectation(p, -(q * log_s).expm1() / q)

    gain, mean = slack(best := softmax(low))
    upper = risk(best.log())
    lower = upper - (best_corner(gain) - mean[:, 0]).clamp(min=0)
    complete = risk((p.log() / (1 - q)).log_softmax(-1))
    upper = upper.where(box < math.inf, complete)
    return Interval(lower.where(box < math.inf, complete).maximum(complete), upper)
