"""C* of a family with any convex auxiliary, by the ellipsoid method.

The method keeps an ellipsoid {centre + A·u : ‖u‖₂ ≤ 1} that holds a minimizer. A subgradient g at
the centre rules out half of it, and the next ellipsoid is the least one around the other half
(Bubeck, Convex Optimization: Algorithms and Complexity, §2.2). It needs only values and
subgradients, so corners do no harm.

The risk at a centre in the box is an upper end. That risk less ‖Aᵀg‖₂ is the least value of the
tangent plane over the ellipsoid, and so is a lower end.

Scores are taken to sum to 0, which a loss demands or ignores. That leaves c − 1 dimensions.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.core.interval import Interval
from hbounds.losses.minimal_risk.saturation import saturation_of_auxiliary
from hbounds.losses.terms import FamilyLoss


@dataclass(frozen=True)
class EllipsoidOptions:
    """The settings of the ellipsoid method.

    Attributes:
        tolerance: The width of C* at which a row stops, which is the rounding that comparisons of
            risks allow.
        max_steps: The steps needed grow as c². With many classes this leaves a wider interval.
    """

    tolerance: float = 1e-9
    max_steps: int = 4000


OPTIONS = EllipsoidOptions()


@dataclass(frozen=True)
class _Ellipsoids:
    """One for each row: the `centre`, [n, c], and the `axes` A, [n, c, c − 1]."""

    centre: Tensor
    axes: Tensor

    def __getitem__(self, rows: Tensor) -> "_Ellipsoids":
        return _Ellipsoids(self.centre[rows], self.axes[rows])

    def extent(self, normal: Tensor) -> tuple[Tensor, Tensor]:
        """‖Aᵀg‖₂, [n], and the unit vector along Aᵀg, [n, c − 1], for the `normal` g, [n, c]."""
        image = (normal[:, None] @ self.axes)[:, 0]
        largest = image.abs().amax(-1, keepdim=True)  # divided out, lest the squares overflow
        length = largest * (image / largest).norm(dim=-1, keepdim=True).nan_to_num(0.0)
        return length[:, 0], (image / length).nan_to_num(0.0)

    def halved(self, unit: Tensor) -> "_Ellipsoids":
        """The least ellipsoids around the halves in which ⟨`unit`, u⟩ ≤ 0."""
        dimensions = self.axes.shape[-1]
        scale_along = dimensions / (dimensions + 1)
        scale_across = dimensions / math.sqrt(dimensions**2 - 1) if dimensions > 1 else 1.0
        farthest = self.axes @ unit[..., None]
        return _Ellipsoids(
            centre=self.centre - farthest[..., 0] / (dimensions + 1),
            axes=scale_across * self.axes + (scale_along - scale_across) * farthest * unit[:, None],
        )


def convex_minimum(loss: FamilyLoss, p: Tensor, box: Tensor) -> Interval:
    """Both ends of C*, [n], for p [n, c] and the half-width `box` [n]."""
    classes = p.shape[1]
    saturated = saturation_of_auxiliary(loss.auxiliary, classes)
    half_width = box.clamp(max=(classes - 1) * saturated.margin)

    lower = torch.zeros_like(box)
    upper = loss.conditional_risk(torch.zeros_like(p), p)
    rows = torch.arange(len(p), device=p.device)
    ellipsoids = _around_box(half_width, classes)
    for _ in range(OPTIONS.max_steps):
        risk, gradient = _risk_and_gradient(loss, ellipsoids.centre, p[rows])
        inside, outward = _box_constraint(loss, ellipsoids.centre, half_width[rows])
        length, unit = ellipsoids.extent(torch.where(inside[:, None], gradient, outward))

        usable = inside & risk.isfinite() & length.isfinite()
        lower[rows] = torch.maximum(lower[rows], torch.where(usable, risk - length, 0.0))
        upper[rows] = torch.minimum(upper[rows], torch.where(usable, risk, math.inf))

        unfinished = (upper[rows] - lower[rows] > OPTIONS.tolerance) & unit.any(-1)
        if not unfinished.any():
            break
        rows = rows[unfinished]
        ellipsoids = ellipsoids.halved(unit)[unfinished]
    lower = torch.where(half_width < box, (lower - saturated.cost).clamp(min=0), lower)
    return Interval(lower, upper)


def _around_box(half_width: Tensor, classes: int) -> _Ellipsoids:
    """Balls that hold all the centred scores of each box, which are within √c·half_width of 0.

    Their centres are a little off 0, in no special direction. So they miss the loss's corners, at
    which autograd may give a gradient that is no subgradient.
    """
    identity = torch.eye(classes, dtype=half_width.dtype, device=half_width.device)
    zero_sum_basis, _ = torch.linalg.qr((identity - 1 / classes)[:, :-1])
    index = torch.arange(1, classes, dtype=half_width.dtype, device=half_width.device)
    offset = zero_sum_basis @ ((index * math.e).sin() / classes)  # shorter than 1
    return _Ellipsoids(
        centre=half_width.clamp(max=1)[:, None] * offset / 7,
        axes=(1 + math.sqrt(classes)) * half_width[:, None, None] * zero_sum_basis,
    )


def _risk_and_gradient(loss: FamilyLoss, scores: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        scores = scores.clone().requires_grad_()
        risk = loss.conditional_risk(scores, p)
        (gradient,) = torch.autograd.grad(risk.sum(), scores)
    return risk.detach(), gradient


def _box_constraint(loss: FamilyLoss, scores: Tensor, half_width: Tensor) -> tuple[Tensor, Tensor]:
    """Whether the scores are allowed, [n], and if not, a violated constraint's normal, [n, c].

    A loss of differences ignores a common shift, so there only the scores' spread is bounded.
    """
    identity = torch.eye(scores.shape[1], dtype=scores.dtype, device=scores.device)
    highest, top = scores.max(-1)
    lowest, bottom = scores.min(-1)
    if not loss.zero_sum:
        return highest - lowest <= 2 * half_width, identity[top] - identity[bottom]
    top_is_farther = highest > -lowest
    normal = torch.where(top_is_farther[:, None], identity[top], -identity[bottom])
    return torch.maximum(highest, -lowest) <= half_width, normal
