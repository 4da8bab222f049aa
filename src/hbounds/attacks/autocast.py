"""The training attack on a user's network in bfloat16, for CPUs that have that type.

PyTorch's autocast runs the convolutions and products in bfloat16. An attack needs only the
direction of the gradient, so a coarse one serves. The perturbation, the network's update and every
reported risk keep their full precision.

The images keep PyTorch's usual layout. Channels last saves under a tenth for a ResNet-18, slows
small networks down, and breaks any that call `view` on an image.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.attacks.bfloat16 import cpu_has_bfloat16
from hbounds.attacks.threat import Threat
from hbounds.core.errors import InputError
from hbounds.hypotheses.module import ModuleStack
from hbounds.hypotheses.stack import ScoresWithBackward, Stack


@dataclass(frozen=True)
class AutocastOptions:
    # With fewer multiplications for a row, conversions cost more than the products save. By trial.
    least_products: int = 100_000
    # The network sees its input rounded to 8 bits. Where that moves a row by more than this share
    # of γ, the attack would follow the gradient at another point, and float32 is used.
    largest_rounding: float = 0.25


OPTIONS = AutocastOptions()


def suits_autocast(stack: Stack, features: int, options: AutocastOptions = OPTIONS) -> bool:
    """Whether it is a large enough float32 network that runs in bfloat16, on a CPU with that."""
    if not isinstance(stack, ModuleStack) or not cpu_has_bfloat16():
        return False
    like = next(iter(stack.parameters.values()))
    if like.dtype != torch.float32 or not like.is_cpu:
        return False
    if stack.size(features).products < options.least_products:
        return False
    x = like.new_zeros(len(stack), 2, features)
    try:
        scores, backward = _under_autocast(stack.perturbed_scores(x, None))(x)
        backward(torch.ones_like(scores))
    except (InputError, RuntimeError):  # it passed its trial in float32, so it lacks bfloat16
        return False
    return True


def autocast_probe(
    stack: Stack, x: Tensor, threat: Threat, options: AutocastOptions = OPTIONS
) -> ScoresWithBackward:
    """As `stack.perturbed_scores`, and in bfloat16 if that is fine enough for these rows."""
    in_float32 = stack.perturbed_scores(x, threat.radii)
    if _rounding(x, threat) > options.largest_rounding * threat.gamma:
        return in_float32
    return _under_autocast(in_float32)


def _rounding(x: Tensor, threat: Threat) -> Tensor:
    """The farthest that bfloat16 moves a row, in the units of γ."""
    moves = x.bfloat16().to(x) - x
    if threat.radii is not None:  # a fixed feature is rounded too, and counts as the freest one
        moves = moves / threat.radii.where(threat.radii > 0, threat.radii.max())
    return torch.linalg.vector_norm(moves, threat.norm, dim=-1).max()


def _under_autocast(perturbed_scores: ScoresWithBackward) -> ScoresWithBackward:
    return torch.autocast("cpu", torch.bfloat16)(perturbed_scores)
