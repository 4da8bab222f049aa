"""Twice differentiable stand-ins for the ℓ1, ℓ2 and ℓ∞ norms, for Newton's method.

For v in d dimensions and a small ε:

    ℓ1   Σ_k √(v_k² + ε²)                            at most d·ε above the norm
    ℓ2   √(‖v‖² + ε²)                                at most ε above it
    ℓ∞   ε·log Σ_k (e^(v_k/ε) + e^(−v_k/ε))          at most ε·log(2d) above it

Two properties make them safe. Each is at least its norm, so a bound on it bounds the norm. And its
gradient u lies in the unit ball of the dual norm, so ⟨u, v'⟩ ≤ ‖v'‖ for every v'.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class SmoothNorm:
    """At least the norm of this `order`, and at most `excess` above it. It takes v [..., d]."""

    order: float
    excess: float

    def value(self, v: Tensor) -> Tensor:
        """[...]."""
        epsilon = self._epsilon(v)
        if self.order == 1:
            return (v.square() + epsilon**2).sqrt().sum(-1)
        if self.order == 2:
            return (v.square().sum(-1) + epsilon**2).sqrt()
        return epsilon * (torch.cat([v, -v], dim=-1) / epsilon).logsumexp(-1)

    def gradient(self, v: Tensor) -> Tensor:
        """[..., d]."""
        if self.order == 1:
            return v / (v.square() + self._epsilon(v) ** 2).sqrt()
        if self.order == 2:
            return v / self.value(v)[..., None]
        positive, negative = self._softmax_halves(v)
        return positive - negative

    def hessian(self, v: Tensor) -> Tensor:
        """[..., d, d]."""
        epsilon = self._epsilon(v)
        if self.order == 1:
            return (epsilon**2 / (v.square() + epsilon**2) ** 1.5).diag_embed()
        gradient = self.gradient(v)
        outer = gradient[..., :, None] * gradient[..., None, :]
        if self.order == 2:
            identity = torch.ones_like(v).diag_embed()
            return (identity - outer) / self.value(v)[..., None, None]
        positive, negative = self._softmax_halves(v)
        return ((positive + negative).diag_embed() - outer) / epsilon

    def _softmax_halves(self, v: Tensor) -> tuple[Tensor, ...]:
        """The weights of the entries v_k, and of the entries −v_k, in the smooth ℓ∞ norm."""
        return (torch.cat([v, -v], dim=-1) / self._epsilon(v)).softmax(-1).chunk(2, dim=-1)

    def _epsilon(self, v: Tensor) -> float:
        dimensions = v.shape[-1]
        if self.order == 1:
            return self.excess / dimensions
        if self.order == 2:
            return self.excess
        return self.excess / math.log(2 * dimensions)
