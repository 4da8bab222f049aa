"""Training's ℓ∞ PGD with the first layer's products in bfloat16, for CPUs that have it.

Only the gradient's signs are used, so it can be coarse. The perturbation itself stays exact: it
is a whole number of small units, which also makes its updates cheaper than floating-point ones.
"""

import math
from typing import Any

import torch
from torch import Tensor

from hbounds.attacks.pgd import Ascent, ascend
from hbounds.attacks.threat import Threat
from hbounds.hypotheses.stack import Stack

_LEAST_WEIGHTS = 1024  # in a smaller first layer, the conversions cost more than they save
_MOST_STEPS = 128  # so that bfloat16 holds every multiple of the unit exactly


def repays(stack: Stack, x: Tensor, steps: int) -> bool:
    if not stack.affine or x.dtype != torch.float32 or x.device.type != "cpu":
        return False
    native = getattr(torch.cpu, "get_capabilities", dict[str, bool])().get("avx512_bf16")
    large = stack.parameters["weight"][0].numel() >= _LEAST_WEIGHTS and x.shape[-1] >= 32
    return bool(native) and large and math.isinf(stack.norm) and steps <= _MOST_STEPS


def quantized_pgd(
    stack: Any, x: Tensor, threat: Threat, ascent: Ascent, start: Tensor, steps: int
) -> Tensor:
    """The steps of `pgd`, in units that divide both the ball's edge and the step."""
    ball, radii = threat.ball(x), threat.radii
    fineness = max(1, 64 // steps)
    edge, stride = 2 * steps * fineness, 5 * fineness
    unit = ball.radius / edge
    box = ball.map(lambda side: (side / unit).round_().short()).box
    whole = type(ball)(edge, box)
    probe = stack.probe(x, x.new_full((), unit) if radii is None else unit * radii, torch.bfloat16)

    def by_sign(z: Tensor, gradient: Tensor) -> Tensor:
        # A bfloat16 has the sign of the integer with the same bits.
        return whole.project_(z.add_(gradient.view(torch.int16).sign_(), alpha=stride))

    z = whole.project_(start.div_(unit).short())
    z = ascend(lambda z: probe(z.bfloat16()), ascent, z, steps, by_sign)
    return ball.project_(z.float().mul_(unit))
