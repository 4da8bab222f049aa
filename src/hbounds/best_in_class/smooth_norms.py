"""Twice-differentiable stand-ins for the norms, for Newton's method."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class SmoothNorm:
    """At least the norm, and at most `excess` above it. Its gradient is in the dual unit ball."""

    order: float
    excess: float

    def value(self, v: Tensor) -> Tensor:
        width = self._width(v)
        if self.order == 1:
            return (v.square() + width**2).sqrt().sum(-1)
        if self.order == 2:
            return (v.square().sum(-1) + width**2).sqrt()
        return width * (torch.cat([v, -v], -1) / width).logsumexp(-1)

    def derivatives(self, v: Tensor, dual: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The gradient, [..., d], and the Hessian, [..., d, d].

        For the ℓ1 norm, the gradient that the last step foretold is the `dual` of Chan, Golub and
        Mulet (1999), which keeps Newton's steps from overshooting 0.
        """
        width = self._width(v)
        if self.order == 1:
            sizes = (v.square() + width**2).sqrt()
            signs = v / sizes
            bend = width**2 / sizes**2 if dual is None else 1 - signs * dual.clamp(-1, 1)
            return signs, (bend / sizes).diag_embed()
        if self.order == 2:
            scale = self.value(v)[..., None]
            gradient, diagonal = v / scale, torch.ones_like(v)
        else:
            rising, falling = (torch.cat([v, -v], -1) / width).softmax(-1).chunk(2, -1)
            gradient, diagonal, scale = rising - falling, rising + falling, v.new_full((1,), width)
        outer = gradient[..., :, None] * gradient[..., None, :]
        return gradient, (diagonal.diag_embed() - outer) / scale[..., None]

    def _width(self, v: Tensor) -> float:
        d = v.shape[-1]
        return self.excess / {1.0: d, 2.0: 1, math.inf: math.log(2 * d)}[self.order]
