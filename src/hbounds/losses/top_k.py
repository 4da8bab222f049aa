"""Two hinge losses for the top-k error. docs/proofs.md derives their C*."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hbounds.core.errors import InputError
from hbounds.core.interval import Interval
from hbounds.losses.auxiliaries import Softplus
from hbounds.losses.base import Loss, differences, is_label
from hbounds.losses.families import MaxLoss

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class GoldenSectionOptions:
    # Each step keeps 0.618 of the bracket, so these leave 2e-17 of it: float64's resolution.
    steps: int = 80
    # Taken off the lower end, times k², to cover the rounding of sums of k terms of size up to k.
    rounding: float = 1e-13


@dataclass(frozen=True)
class TopKHinge(Loss):
    """ℓ(h, y) = max(0, 1 + h_[k+1] − h_y), with h_[j] the j-th highest score.

    From Yang and Koyejo, On the Consistency of Top-k Surrogate Losses (ICML 2020).
    """

    k: int

    order_preserving = True
    non_negative = True
    scale = 1.0
    polynomial = True

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        _require_more_classes(scores, self.k)
        over_label = -differences(scores, labels)
        first_left_out = over_label.topk(self.k + 1).values[..., -1]
        return (1 + first_left_out).relu()

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        """The k likeliest labels lead the rest by min(1, 2·box), and each of the rest loses 1."""
        _require_more_classes(p, self.k)
        top_mass = p[:, : self.k].sum(-1)
        other_mass = p[:, self.k :].sum(-1)
        return Interval.exact(other_mass + top_mass * (1 - 2 * box).relu())

    def relaxed(self) -> Loss:
        """The cross-entropy, since this loss has no gradient where h_y is h_[k+1] itself."""
        return MaxLoss(Softplus(), temperature=1.0)


@dataclass(frozen=True)
class AverageTopKHinge(Loss):
    """ℓ(h, y) = max(0, the mean of the k largest entries of h + 1 − e_y, less h_y).

    From Lapin, Hein and Schiele, Top-k Multiclass SVM (NeurIPS 2015).
    """

    k: int

    convex = True
    order_preserving = True
    non_negative = True
    scale = 1.0
    polynomial = True

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        _require_more_classes(scores, self.k)
        violations = (1 - differences(scores, labels)).masked_fill(is_label(scores, labels), 0.0)
        return violations.topk(self.k).values.mean(-1).relu()

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        """By a search in μ, the mean lead of the k likeliest labels over the rest, which tie.

        The least risk at a given μ is convex in μ, and does not fall past μ = k + 1.
        """
        _require_more_classes(p, self.k)
        options = GoldenSectionOptions()
        largest_lead = 2 * box[:, None]

        def least_risk(mean_lead: Tensor) -> Tensor:
            return self._least_risk(mean_lead, p, largest_lead)

        best_lead = _golden_section(least_risk, largest_lead.clamp(max=self.k + 1), options)
        attained = least_risk(best_lead)[:, 0].relu()
        lower = attained - options.rounding * self.k**2
        return Interval(lower.relu(), attained)

    def _least_risk(self, mean_lead: Tensor, p: Tensor, largest_lead: Tensor) -> Tensor:
        """The least conditional risk at the mean lead μ. Both leads and the result are [n, 1].

        A label with the lead h loses max(0, 1 + μ − h − min(1, h)/k). That falls in two linear
        pieces: at the rate 1 + 1/k up to h = 1, and then at the rate 1. Sharing the total lead kμ
        among the pieces is a fractional knapsack, so the steepest are filled first.
        """
        import torch

        k = self.k
        first_rate = 1 + 1 / k
        first_length = ((1 + mean_lead) / first_rate).clamp(max=1).minimum(largest_lead)
        second_end = (mean_lead + 1 - 1 / k).minimum(largest_lead)
        second_length = (second_end - 1).relu()

        top_p = p[:, :k]
        rates, order = torch.cat([first_rate * top_p, top_p], 1).sort(descending=True)
        lengths = first_length.where(order < k, second_length)
        lead_left = k * mean_lead - lengths.cumsum(1) + lengths
        filled = lead_left.relu().minimum(lengths)
        return 1 + mean_lead - (rates * filled).sum(1, keepdim=True)


def _golden_section(
    function: Callable[[Tensor], Tensor], high: Tensor, options: GoldenSectionOptions
) -> Tensor:
    """For each entry, a minimizer of a convex function on [0, high] (Kiefer, 1953)."""
    ratio = (math.sqrt(5) - 1) / 2
    low = high.new_zeros(high.shape)
    for _ in range(options.steps):
        left = high.lerp(low, ratio)
        right = low.lerp(high, ratio)
        rises = function(left) <= function(right)
        low = low.where(rises, left)
        high = right.where(rises, high)
    return low


def _require_more_classes(values: Tensor, k: int) -> None:
    classes = values.shape[-1]
    if k >= classes:
        raise InputError(f"k = {k} must be below the {classes} classes; lower it")
