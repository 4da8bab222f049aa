"""Training's ℓ∞ PGD with the first layer's products in bfloat16, for CPUs that have it.

Only the gradient's signs are used, so it can be coarse. The perturbation itself stays exact: it
is a whole number of small units, which also makes its updates cheaper than floating-point ones.
"""

import math

import torch
from torch import Tensor

from hbounds.adversary.pgd import Ascent
from hbounds.hypotheses.layers import AffineStack
from hbounds.hypotheses.norms import Ball
from hbounds.hypotheses.stack import Stack

_LEAST_WEIGHTS = 1024  # in a smaller first layer, the conversions cost more than they save
_MOST_STEPS = 128  # so that bfloat16 holds every point of the lattice exactly


def repays(stack: Stack, x: Tensor, steps: int) -> bool:
    if not isinstance(stack, AffineStack) or x.dtype != torch.float32 or x.device.type != "cpu":
        return False
    native = hasattr(torch.cpu, "get_capabilities") and torch.cpu.get_capabilities().get(
        "avx512_bf16"
    )
    large = stack.parameters["weight"][0].numel() >= _LEAST_WEIGHTS and x.shape[-1] >= 32
    return bool(native) and large and math.isinf(stack.norm) and steps <= _MOST_STEPS


def lattice_pgd(
    stack: AffineStack,
    x: Tensor,
    reach: Tensor | None,
    ascent: Ascent,
    ball: Ball,
    start: Tensor,
    steps: int,
) -> Tensor:
    """The steps of `pgd`, on a lattice that holds both the ball's edge and the step."""
    fineness = max(1, 64 // steps)
    edge, stride = 2 * steps * fineness, 5 * fineness
    unit = ball.radius / edge
    box = ball.map(lambda side: (side / unit).round_().short()).box
    lattice = type(ball)(edge, box)
    probe = stack.probe(x, x.new_full((), unit) if reach is None else unit * reach, torch.bfloat16)
    z = lattice.project_(start.div_(unit).short())
    for _ in range(steps):
        scores, back = probe(z.bfloat16())
        # A bfloat16 has the sign of the integer with the same bits.
        signs = back(ascent(scores)).view(torch.int16).sign_()
        z = lattice.project_(z.add_(signs, alpha=stride))
    return ball.project_(z.float().mul_(unit))
