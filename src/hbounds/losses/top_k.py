"""Two hinges for the top-k error. docs/proofs.md derives their C*."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hbounds.core.errors import InputError
from hbounds.core.interval import Interval
from hbounds.losses.auxiliaries import Softplus
from hbounds.losses.base import Loss, differences, is_label
from hbounds.losses.families import MaxLoss

if TYPE_CHECKING:
    from torch import Tensor

_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class TopKHinge(Loss):
    """(1 + h_[k+1] − h_y)₊, of Yang and Koyejo (2020)."""

    k: int

    order_preserving = non_negative = True
    scale = 1.0

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        rivals = _checked(-differences(scores, labels), self.k)
        return (1 + rivals.topk(self.k + 1).values[..., -1]).relu()

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        missed, listed = _checked(p, self.k)[:, self.k :].sum(-1), p[:, : self.k].sum(-1)
        return Interval.exact(missed + listed * (1 - 2 * box).relu())

    def relaxed(self) -> Loss:
        """It has no slope where the label is the one just outside."""
        return MaxLoss(Softplus(), 1.0)


@dataclass(frozen=True)
class AverageTopKHinge(Loss):
    """(the mean of the k largest of h + 1 − e_y, less h_y)₊, of Lapin, Hein and Schiele (2015)."""

    k: int

    convex = order_preserving = non_negative = True
    scale = 1.0

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        raised = (1 - differences(scores, labels)).masked_fill(is_label(scores, labels), 0.0)
        return _checked(raised, self.k).topk(self.k).values.mean(-1).relu()

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        """By a golden-section search in the mean lead of the top k, in which the risk is convex."""
        p, reach = _checked(p, self.k), 2 * box[:, None]
        low, high = reach.new_zeros(reach.shape), reach.clamp(max=self.k + 1)
        for _ in range(80):
            left, right = high.lerp(low, _GOLDEN), low.lerp(high, _GOLDEN)
            rises = self._least_at(left, p, reach) <= self._least_at(right, p, reach)
            low, high = low.where(rises, left), right.where(rises, high)
        least = self._least_at(low, p, reach)[:, 0].relu()
        return Interval((least - 1e-13 * self.k**2).relu(), least)

    def _least_at(self, mean: Tensor, p: Tensor, reach: Tensor) -> Tensor:
        """Each label's loss falls steeply up to a lead of 1, and then less so until it is 0."""
        import torch

        k, steep = self.k, 1 + 1 / self.k
        first = ((1 + mean) / steep).clamp(max=1).minimum(reach)
        second = ((mean + 1 - 1 / k).minimum(reach) - 1).relu()
        slopes, order = torch.cat([steep * p[:, :k], p[:, :k]], 1).sort(descending=True)
        lengths = first.where(order < k, second)
        spent = (k * mean - lengths.cumsum(1) + lengths).relu().minimum(lengths)
        return 1 + mean - (slopes * spent).sum(1, keepdim=True)


def _checked(values: Tensor, k: int) -> Tensor:
    if k >= values.shape[-1]:
        raise InputError(f"k = {k} must be below the {values.shape[-1]} classes; lower it")
    return values
