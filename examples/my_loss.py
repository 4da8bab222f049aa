"""Losses of your own: a whole loss with its minimal risk, and an auxiliary. See docs/check.md."""

import torch
from torch import Tensor


def brier(scores: Tensor, labels: Tensor, tau: float = 1.0) -> Tensor:
    """The squared distance from softmax(scores/tau) to the one-hot label: [n, c], [n] -> [n]."""
    softmax = (scores / tau).softmax(-1)
    return (softmax - torch.nn.functional.one_hot(labels, scores.shape[-1])).square().sum(-1)


def brier_minimum(p: Tensor) -> Tensor:
    """C* over unbounded scores, where the softmax can equal p: [n, c] -> [n]."""
    return 1 - p.square().sum(-1)


def cubed_hinge(t: Tensor) -> Tensor:
    """An auxiliary Φ, for max/…, sum/… or constrained/…."""
    return (1 - t).relu() ** 3
