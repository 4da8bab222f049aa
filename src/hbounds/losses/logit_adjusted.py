"""The logit-adjusted loss, of Menon and others, Long-Tail Learning via Logit Adjustment (2021)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from hbounds.core.errors import InputError
from hbounds.core.interval import Interval
from hbounds.losses.auxiliaries import Softplus
from hbounds.losses.base import Loss, differences

if TYPE_CHECKING:
    from torch import Tensor

_BISECTIONS = 60  # which narrow a range of the scores to float64's rounding


@dataclass(frozen=True)
class LogitAdjustedLoss(Loss):
    """ℓ(h, y) = −log softmax(h + log π)_y, for the training part's class shares π.

    A model predicts from h alone, and so as if all classes were equally common.
    """

    priors: tuple[float, ...]

    convex = True
    non_negative = True
    polynomial = True
    scale = Softplus().scale  # that of `logistic`

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        return (-differences(self._adjusted(scores), labels)).logsumexp(-1)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        """The entropy of p, where the scores are unbounded."""
        import torch

        from hbounds.losses.minimal_risk.closed_forms import entropy

        lower = entropy(p)
        upper = lower.clone()
        is_bounded = box.isfinite()
        if is_bounded.any():
            in_box = self._minimum_in_box(p[is_bounded], box[is_bounded, None])
            lower[is_bounded] = torch.maximum(lower[is_bounded], in_box.lo)
            upper[is_bounded] = in_box.hi
        return Interval(lower, upper)

    def _minimum_in_box(self, p: Tensor, box: Tensor) -> Interval:
        """From the risk at the best scores, and from its tangent plane there. `box` is [n, 1]."""
        scores = self._best_scores(p, box)
        log_softmax = self._adjusted(scores).log_softmax(-1)
        risk = -(p * log_softmax).sum(-1)
        gradient = log_softmax.exp() - p
        largest_fall = (gradient * scores + box * gradient.abs()).sum(-1)
        return Interval(risk - largest_fall, risk)

    def _best_scores(self, p: Tensor, box: Tensor) -> Tensor:
        """By the KKT conditions, h_y = log(p_y/π_y) + λ within ±box, where λ = log Σ_y π_y e^h_y.

        That λ lies within ±box too, and bisection finds it.
        """
        log_ratios = p.log() - self._log_priors(p)
        low = -box
        high = box
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            scores = (log_ratios + middle).clamp(-box, box)
            is_too_low = self._adjusted(scores).logsumexp(-1, keepdim=True) > middle
            low = middle.where(is_too_low, low)
            high = high.where(is_too_low, middle)
        return scores

    def _adjusted(self, scores: Tensor) -> Tensor:
        return scores + self._log_priors(scores)

    def _log_priors(self, like: Tensor) -> Tensor:
        """log π, [c], to go with a tensor [..., c]."""
        classes = like.shape[-1]
        if len(self.priors) != classes:
            raise InputError(f"logit_adjusted needs `priors` for {classes} classes")
        return like.new_tensor(self.priors).log()
