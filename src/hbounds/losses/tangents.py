"""Any convex auxiliary as the largest of many tangents, which Newton's method can minimize.

That lies below it, so whatever is proved of a risk from below holds for the auxiliary itself.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.losses.auxiliaries import ConvexAuxiliary

_KNOTS, _REACH, _FINEST = 100_000, 1e5, 0.01
_HIGHEST = 1e12


def _interval_of(knots: Tensor, t: Tensor) -> Tensor:
    return (torch.searchsorted(knots.to(t), t.contiguous()) - 1).clamp_(0, len(knots) - 2)


@dataclass(frozen=True, eq=False)
class Tangents(ConvexAuxiliary):
    """Each is `heights` − `multipliers`·t, and touches at its knot. The last is level."""

    knots: Tensor
    multipliers: Tensor
    heights: Tensor

    def __call__(self, t: Tensor) -> Tensor:
        left, heights, multipliers = (
            _interval_of(self.knots, t),
            self.heights.to(t),
            self.multipliers.to(t),
        )
        return torch.maximum(*(heights[k] - multipliers[k] * t for k in (left, left + 1)))

    def where_pull(self, pull: Tensor) -> Tensor:
        """The corner between the two tangents whose multipliers enclose it."""
        left = _interval_of(-self.multipliers, -pull)
        knots, multipliers, heights = (
            part.to(pull)[torch.stack([left, left + 1])] for part in vars(self).values()
        )
        corner = (
            (heights.diff(dim=0) / multipliers.diff(dim=0))[0].nan_to_num(math.inf).clamp(*knots)
        )
        return corner.masked_fill(pull > float(self.multipliers[0]), -math.inf)

    def anchor(self, t: Tensor, pull: Tensor) -> Tensor:
        return self.where_pull(pull)

    def smoothed(self, width: float) -> ConvexAuxiliary:
        return _rounded(self, width)


@dataclass(frozen=True, eq=False)
class _Rounded(ConvexAuxiliary):
    """Its pull is linear between the knots."""

    knots: Tensor
    multipliers: Tensor
    bends: Tensor
    values: Tensor

    def _piece(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """How far t is before its piece's end; the value and the pull there; and its bend."""
        left = _interval_of(self.knots, t)
        end, value, pull = (
            part.to(t)[left + 1] for part in (self.knots, self.values, self.multipliers)
        )
        return (end - t).clamp(min=0), value, pull, self.bends.to(t)[left]

    def __call__(self, t: Tensor) -> Tensor:
        before, value, pull, bend = self._piece(t)
        return value + before * (pull + bend * before / 2)

    def pull_(self, t: Tensor) -> Tensor:
        before, _, pull, bend = self._piece(t)
        return t.copy_((pull + bend * before).clamp_(max=float(self.multipliers[0])))

    def curvature(self, t: Tensor) -> Tensor:
        return self._piece(t)[3]


@lru_cache(maxsize=16)
def _rounded(exact: Tangents, width: float) -> _Rounded:
    """Moreau's envelope: each tangent takes over earlier by `width` times its pull."""
    knots, multipliers = exact.knots - width * exact.multipliers, exact.multipliers
    areas = knots.diff() * (multipliers[1:] + multipliers[:-1]) / 2
    values = pad(areas.flip(0).cumsum(0).flip(0), (0, 1)) + exact.heights[-1]
    return _Rounded(knots, multipliers, -multipliers.diff() / knots.diff(), values)


@lru_cache(maxsize=16)
def tangents_of(auxiliary: Callable[[Tensor], Tensor]) -> Tangents:
    """The knots avoid round numbers, at which autograd may give a corner a false slope."""
    span = math.asinh(_REACH / _FINEST)
    with torch.inference_mode(False), torch.enable_grad():
        grid = torch.linspace(-span, span, _KNOTS, dtype=torch.float64, device="cpu")
        values = auxiliary(knots := (_FINEST * grid.sinh()).requires_grad_())
        multipliers = -torch.autograd.grad(values.sum(), knots)[0]
    kept = (values <= _HIGHEST) & multipliers.isfinite()  # a formula may overflow far out
    knots, values, multipliers = (part.detach()[kept] for part in (knots, values, multipliers))
    multipliers = multipliers.clamp(min=0).cummin(0).values
    heights = values + multipliers * knots
    if multipliers[-1] > 0:  # then only 0 is known to stay below it
        knots = torch.cat([knots, (heights[-1:] / multipliers[-1:]).clamp(max=1e30) + 1])
        multipliers, heights = pad(multipliers, (0, 1)), pad(heights, (0, 1))
    return Tangents(knots, multipliers, heights)
