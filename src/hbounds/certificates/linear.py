"""An affine map of a ball, whose linear functions have their minima in closed form."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.interface import Certifier
from hbounds.core.tensors import product
from hbounds.hypotheses.layers import LinearStack, apply
from hbounds.hypotheses.norms import BALLS
from hbounds.losses.base import margin_ascent

# A margin is certified only if it clears this share of the largest sum that goes into a score.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class LinearCertifier(Certifier):
    """The scores are `centre` [n, c] + z·`weight`ᵀ."""

    members, exact = LinearStack, True

    centre: Tensor
    weight: Tensor

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        """Of the model's first layer."""
        weight = model.scaled_weight(threat.radii)[0]
        size = x.abs().amax(-1) * widest_row(model.parameters["weight"][0])
        size = size + threat.gamma * widest_row(weight) + model.parameters["bias"].abs().max()
        centre = model.first_layer(x[None])[0].contiguous()
        return cls(threat.ball(x), _ROUNDING * size, centre, weight)

    def __getitem__(self, rows: Any) -> Self:
        by_index = isinstance(rows, Tensor) and rows.ndim == 1 and rows.dtype == torch.long
        centre = self.centre.index_select(0, rows) if by_index else self.centre[rows]
        return replace(super().__getitem__(rows), centre=centre)

    def scores(self, z: Tensor) -> Tensor:
        return product(z, self.weight.T).add_(self.centre)

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        slopes = product(functions.flatten(0, 1), self.weight).unflatten(0, functions.shape[:2])
        return torch.einsum("nc,njc->nj", self.centre, functions), slopes

    @property
    def influence(self) -> Tensor:
        return self.weight.norm(dim=0).maximum(self.weight.abs().amax(0))  # squares can underflow


def widest_row(matrix: Tensor) -> Tensor:
    return matrix.abs().sum(-1).max()


def worst_margin(stack: Any, x: Tensor, own: Tensor, threat: Threat) -> Tensor:
    """The z of the least margin, for a whole stack in training and with no `clip`."""
    # The worst rival is the one that leads once each pair has had its own worst point.
    ball, weight = threat.ball(x), stack.scaled_weight(threat.radii)
    pairs = BALLS[ball.dual_order].size(weight[:, :, None] - weight[:, None])[..., 0]
    scores = stack.scores(x).add_(apply(pairs, own), alpha=ball.radius)
    return ball.steepest(apply(weight.mT, margin_ascent(scores, own)))
