"""C* of a family with any convex auxiliary, by the ellipsoid method.

It needs only values and subgradients, so corners do no harm. The ellipsoid always holds a
minimizer, so each tangent plane's least value over it is a lower end.
"""

import math

import torch
from torch import Tensor

from hbounds.core.interval import Interval
from hbounds.losses.terms import FamilyLoss

_PRECISION = 1e-9
_MOST_STEPS = 4000


def convex_minimum(loss: FamilyLoss, p: Tensor, box: Tensor) -> Interval:
    """For p [n, c] and `box` [n]. Scores are taken to sum to 0, which leaves c − 1 dimensions."""
    (rows, classes), (gap, cost) = p.shape, _saturation(loss, p)
    size, limit = classes - 1, box.clamp(max=(classes - 1) * gap)
    eye = torch.eye(classes, dtype=p.dtype, device=p.device)
    basis = torch.linalg.qr((eye - 1 / classes)[:, :-1])[0]
    # Off every likely corner, at which autograd may give a slope that is no subgradient.
    offset = (torch.arange(1, classes, dtype=p.dtype, device=p.device) * math.e).sin() / classes
    centre = limit.clamp(max=1)[:, None] * (basis @ offset) / 7
    axes = (1 + math.sqrt(classes)) * limit[:, None, None] * basis
    lower, upper = torch.zeros_like(box), loss.conditional_risk(0 * p, p)
    going = torch.arange(rows, device=p.device)
    widen = size / math.sqrt(size**2 - 1) if size > 1 else 1.0
    for _ in range(_MOST_STEPS):
        with torch.enable_grad():
            scores = centre.clone().requires_grad_()
            risk = loss.conditional_risk(scores, p[going])
            slope = torch.autograd.grad(risk.sum(), scores)[0]
        risk, (inside, normal) = risk.detach(), _within(loss, centre, limit[going], eye)
        cut = (slope.where(inside[:, None], normal)[:, None] @ axes)[:, 0]
        top = cut.abs().amax(-1, keepdim=True)
        length = (cut / top).norm(dim=-1, keepdim=True).nan_to_num(0.0) * top
        known = inside & (risk + top[:, 0]).isfinite()
        lower[going] = lower[going].maximum((risk - length[:, 0]).where(known, 0.0))
        upper[going] = upper[going].minimum(risk.where(known, math.inf))
        unit = (cut / length).nan_to_num(0.0)
        step = (axes @ unit[..., None])[..., 0]
        centre = centre - step / (size + 1)
        axes = widen * axes + (size / (size + 1) - widen) * step[..., None] * unit[:, None]
        kept = (upper[going] - lower[going] > _PRECISION) & unit.any(-1)
        going, centre, axes = going[kept], centre[kept], axes[kept]
        if not len(going):
            break
    return Interval((lower - cost).clamp(min=0).where(box > limit, lower), upper)


def _within(loss: FamilyLoss, scores: Tensor, limit: Tensor, eye: Tensor) -> tuple[Tensor, Tensor]:
    """Whether the box holds the scores, or a shift that the loss ignores; else a way out."""
    (high, top), (low, bottom) = scores.max(-1), scores.min(-1)
    if loss.zero_sum:
        return high.maximum(-low) <= limit, eye[top].where((high > -low)[:, None], -eye[bottom])
    return high - low <= 2 * limit, eye[top] - eye[bottom]


def _saturation(loss: FamilyLoss, like: Tensor) -> tuple[float, float]:
    """A margin past which Φ hardly falls, and the most that stopping there can cost."""
    margins = like.new_tensor([*(2.0 ** (half / 2) for half in range(80)), 1e30])
    values = loss.auxiliary(margins)
    # A user's formula may overflow far out. Φ is then known only to stay above 0.
    left = (values[:-1] - values[-1].nan_to_num(0.0, 0.0, 0.0)).clamp(min=0)
    left = left.where(values[:-1].isfinite(), math.inf)
    place = int(left.clamp(min=_PRECISION / 100).argmin())  # the first, where several tie
    return float(margins[place]), like.shape[1] * float(left[place])
