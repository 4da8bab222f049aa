"""The first layer's two products of an ℓ∞ attack in bfloat16, for CPUs that have that type.

An ℓ∞ step takes only the signs of the gradient, so a coarse gradient serves. The perturbation and
the clean part of the scores stay in float32. Only training attacks this way, so no reported risk
is computed in bfloat16.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.hypotheses.layers import AffineStack
from hbounds.hypotheses.stack import ScoresWithBackward, Stack


@dataclass(frozen=True)
class Bfloat16Options:
    """In a smaller first layer, the conversions cost more than the products save. By trial."""

    least_weights: int = 1024
    least_features: int = 32


OPTIONS = Bfloat16Options()


def suits_bfloat16(stack: Stack, options: Bfloat16Options = OPTIONS) -> bool:
    """Whether the attack is in ℓ∞, on a wide float32 first layer, on a CPU with bfloat16."""
    if not stack.affine or not math.isinf(stack.norm):
        return False
    weight = stack.parameters["weight"]
    if weight.dtype != torch.float32 or not weight.is_cpu:
        return False
    _, units, features = weight.shape
    if features < options.least_features or units * features < options.least_weights:
        return False
    return cpu_has_bfloat16()


def cpu_has_bfloat16() -> bool:
    """Whether it has AVX-512 BF16. Without that, bfloat16 is emulated, and slower than float32."""
    # Older releases of PyTorch cannot say what the CPU has.
    if not hasattr(torch.cpu, "get_capabilities"):
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def bfloat16_probe(stack: Stack, x: Tensor, threat: Threat) -> ScoresWithBackward:
    """As `stack.perturbed_scores`, with W·z and the gradient's product with W in bfloat16."""
    assert isinstance(stack, AffineStack)
    coarse_probe = stack.perturbed_scores(x, threat.radii, torch.bfloat16)

    def perturbed_scores(z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        scores, coarse_backward = coarse_probe(z.bfloat16())

        def backward(score_gradient: Tensor) -> Tensor:
            return coarse_backward(score_gradient).to(z.dtype)

        return scores, backward

    return perturbed_scores
