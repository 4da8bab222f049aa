"""The certifier of a linear model, which is exact.

The scores are centre + W·z, so a function f of them is itself a plane. Over a plain ball of radius
γ its minimum is f·centre − γ‖Wᵀf‖, in the dual norm.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.interface import Certifier
from hbounds.hypotheses.layers import LinearStack
from hbounds.hypotheses.norms import BALLS
from hbounds.losses.base import margin_ascent

# What we allow for rounding, as a share of the magnitudes that are summed. It is some thousands of
# rounding steps of float64, and far below any margin that training makes.
RELATIVE_ROUNDING = 1e-12


@dataclass(frozen=True)
class LinearCertifier(Certifier):
    members = LinearStack
    exact = True

    centre: Tensor  # the scores at z = 0, [n, c]
    weight: Tensor  # their gradients in z, [c, d]

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        """Of the model's first layer, which for a linear model is all of it."""
        weight = model.scaled_weight(threat.radii)[0]
        centre = model.first_layer(x[None])[0].contiguous()
        from_point = x.abs().amax(-1) * largest_row_sum(model.parameters["weight"][0])
        from_perturbation = threat.gamma * largest_row_sum(weight)
        from_bias = model.parameters["bias"].abs().max()
        rounding = RELATIVE_ROUNDING * (from_point + from_perturbation + from_bias)
        return cls(threat.ball(x), rounding, centre, weight)

    def __getitem__(self, rows: Any) -> Self:
        return replace(super().__getitem__(rows), centre=self.centre[rows])

    def scores(self, z: Tensor) -> Tensor:
        return self.centre + z @ self.weight.T

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        height = torch.einsum("nc,njc->nj", self.centre, functions)
        return height, functions @ self.weight

    @property
    def influence(self) -> Tensor:
        # The squares in a norm can underflow to 0, which would declare a coordinate fixed.
        return self.weight.norm(dim=0).maximum(self.weight.abs().amax(0))


def largest_row_sum(matrix: Tensor) -> Tensor:
    """max_i Σ_j |matrix_ij|: the most by which it multiplies an ℓ∞ norm."""
    return matrix.abs().sum(-1).max()


def least_margin_point(stack: Any, x: Tensor, one_hot_labels: Tensor, threat: Threat) -> Tensor:
    """The z at which the margin is least, for a stack of linear models and a threat with no `clip`.

    The worst rival j is the one with the largest h_j(x) + γ‖w_j − w_y‖, in the dual norm, and z is
    the point of the ball that lies farthest along w_j − w_y. The labels are [cells, n, c], and x
    and z are [cells, n, d].
    """
    ball = threat.ball(x)
    weight = stack.scaled_weight(threat.radii)
    differences = weight[:, :, None] - weight[:, None]
    distances = BALLS[ball.dual_order].size(differences)[..., 0]
    # These products are transposed so that they keep training's layout, with the rows adjacent.
    distance_from_label = (distances @ one_hot_labels.mT).mT
    worst_scores = stack.scores(x).add(distance_from_label, alpha=ball.radius)
    rival_less_label = margin_ascent(worst_scores, one_hot_labels)
    return ball.steepest((weight.mT @ rival_less_label.mT).mT)
