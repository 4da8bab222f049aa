"""A loss in the form that a target's gains give it, as one function of scores and labels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.declarations import derived
from hbounds.interval import Interval
from hbounds.losses.base import Loss, expectation
from hbounds.theory.minimal_risk import weighted_minimum
from hbounds.theory.target import Target


@dataclass(frozen=True)
class WeightedLoss(Loss):
    """Σ_k G[y, k] ℓ(h, k)."""

    loss: Loss
    target: Target

    zero_sum = derived(lambda self: self.loss.zero_sum)
    minimum_source = derived(lambda self: self.loss.minimum_source)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        return weighted_minimum(self.loss, self.target.gain(p), box)

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        eye = torch.eye(scores.shape[-1], dtype=scores.dtype, device=scores.device)
        return expectation(self.target.gain(eye)[labels], self.loss.for_each_label(scores))

    def conditional_risk(self, scores: Tensor, p: Tensor) -> Tensor:
        return self.loss.conditional_risk(scores, self.target.gain(p))
