"""Any convex auxiliary Φ as the largest of many tangents, which Newton's method can minimize.

The solvers need Φ's derivatives and its conjugate, which a user's formula does not give. A
piecewise linear function has them in closed form. Tangents lie below a convex function, so a lower
end of a risk that is proved for them holds for Φ itself.

The tangent at the knot t_k is the line t ↦ intercept_k − multiplier_k·t, with
multiplier_k = −Φ'(t_k). The multipliers fall from knot to knot, and the last is 0.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.losses.auxiliaries import ConvexAuxiliary


@dataclass(frozen=True)
class KnotOptions:
    """The knots are `scale`·sinh of an even grid: evenly spaced near 0, and geometrically beyond.

    Attributes:
        count: Neighbours are then about 0.03% apart, which leaves the tangents far closer to Φ
            than the width to which R* is solved.
        half_width: Of the knots' range, which is beyond any margin that matters.
        scale: Within which the knots are evenly spaced.
        max_value: Knots at which Φ is above this are dropped, since their tangents lose precision.
    """

    count: int = 100_000
    half_width: float = 1e5
    scale: float = 0.01
    max_value: float = 1e12


OPTIONS = KnotOptions()


@dataclass(frozen=True, eq=False)
class Tangents(ConvexAuxiliary):
    """max over k of `intercepts`_k − `multipliers`_k·t. All three fields are [knots]."""

    knots: Tensor
    multipliers: Tensor
    intercepts: Tensor

    def __call__(self, t: Tensor) -> Tensor:
        """Between two knots, the largest tangent is that of one of them."""
        left = _piece_index(self.knots, t)
        intercepts = self.intercepts.to(t)
        multipliers = self.multipliers.to(t)
        left_tangent = intercepts[left] - multipliers[left] * t
        right_tangent = intercepts[left + 1] - multipliers[left + 1] * t
        return torch.maximum(left_tangent, right_tangent)

    def margin_at_multiplier(self, multiplier: Tensor) -> Tensor:
        """The corner between the two tangents whose multipliers enclose this one."""
        knots = self.knots.to(multiplier)
        intercepts = self.intercepts.to(multiplier)
        multipliers = self.multipliers.to(multiplier)
        left = _piece_index(-multipliers, -multiplier)
        right = left + 1
        corner = (intercepts[right] - intercepts[left]) / (multipliers[right] - multipliers[left])
        # Where Φ is linear the two tangents coincide, and any point between their knots will do.
        corner = corner.nan_to_num(math.inf).clamp(knots[left], knots[right])
        return corner.masked_fill(multiplier > multipliers[0], -math.inf)

    def smoothed(self, width: float) -> ConvexAuxiliary:
        return _moreau_envelope(self, width)


@lru_cache(maxsize=16)
def tangents_of(auxiliary: Callable[[Tensor], Tensor]) -> Tangents:
    """The tangents of a convex, non-increasing and non-negative function, by autograd.

    The knots avoid round numbers, at which autograd may give a corner a false gradient.
    """
    span = math.asinh(OPTIONS.half_width / OPTIONS.scale)
    with torch.inference_mode(False), torch.enable_grad():
        grid = torch.linspace(-span, span, OPTIONS.count, dtype=torch.float64, device="cpu")
        knots = (OPTIONS.scale * grid.sinh()).requires_grad_()
        values = auxiliary(knots)
        (gradients,) = torch.autograd.grad(values.sum(), knots)

    kept = (values <= OPTIONS.max_value) & gradients.isfinite()  # a formula may overflow far out
    knots = knots.detach()[kept]
    values = values.detach()[kept]
    # Rounding can disturb the multipliers' order, which the searches among them rely on.
    multipliers = (-gradients[kept]).clamp(min=0).cummin(0).values
    intercepts = values + multipliers * knots
    if multipliers[-1] == 0:
        return Tangents(knots, multipliers, intercepts)

    # Φ still falls at the last knot. Beyond it, the only level line known to stay below Φ is 0.
    last_root = (intercepts[-1:] / multipliers[-1:]).clamp(max=1e30)
    return Tangents(
        knots=torch.cat([knots, last_root + 1]),
        multipliers=pad(multipliers, (0, 1)),
        intercepts=pad(intercepts, (0, 1)),
    )


@dataclass(frozen=True, eq=False)
class _PiecewiseQuadratic(ConvexAuxiliary):
    """A function with these `values` and negative gradients, `multipliers`, at its `knots`.

    Its gradient is linear between them, so each of the pieces has one of the `curvatures`.
    """

    knots: Tensor
    values: Tensor
    multipliers: Tensor
    curvatures: Tensor

    def __call__(self, t: Tensor) -> Tensor:
        piece, distance = self._locate(t)
        end_value = self.values.to(t)[piece + 1]
        end_multiplier = self.multipliers.to(t)[piece + 1]
        curvature = self.curvatures.to(t)[piece]
        return end_value + distance * (end_multiplier + curvature * distance / 2)

    def multiplier_(self, t: Tensor) -> Tensor:
        piece, distance = self._locate(t)
        multiplier = self.multipliers.to(t)[piece + 1] + self.curvatures.to(t)[piece] * distance
        # Past the steepest tangent the dual function is −∞, so a multiplier stops there.
        return t.copy_(multiplier.clamp(max=float(self.multipliers[0])))

    def curvature(self, t: Tensor) -> Tensor:
        return self.curvatures.to(t)[_piece_index(self.knots, t)]

    def _locate(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The piece that t is in, and how far it is before that piece's end."""
        piece = _piece_index(self.knots, t)
        return piece, (self.knots.to(t)[piece + 1] - t).clamp(min=0)


@lru_cache(maxsize=16)
def _moreau_envelope(tangents: Tangents, width: float) -> _PiecewiseQuadratic:
    """min over s of Φ(s) + (s − t)² / (2·width), with its gradient interpolated between the knots.

    The envelope has Φ's multiplier a at a point that is width·a further to the left.
    """
    multipliers = tangents.multipliers
    knots = tangents.knots - width * multipliers
    drops = knots.diff() * (multipliers[1:] + multipliers[:-1]) / 2  # of the value, over each piece
    heights_above_last = pad(drops.flip(0).cumsum(0).flip(0), (0, 1))
    return _PiecewiseQuadratic(
        knots=knots,
        values=heights_above_last + tangents.intercepts[-1],
        multipliers=multipliers,
        curvatures=-multipliers.diff() / knots.diff(),
    )


def _piece_index(knots: Tensor, t: Tensor) -> Tensor:
    """The k with knots_k < t ≤ knots_(k+1), or the nearest k if t is outside the rising knots."""
    return (torch.searchsorted(knots.to(t), t.contiguous()) - 1).clamp(0, len(knots) - 2)
