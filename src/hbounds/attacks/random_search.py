"""An attack that needs no gradient, for networks whose gradients mislead.

Like the Square attack (Andriushchenko and others, 2020), it redraws a shrinking block of the
perturbation, and keeps the change if the value does not fall.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from hbounds.attacks.pgd import Worst
from hbounds.hypotheses.norms import Ball

_FEW_FEATURES = 8  # among which fresh random points find what blocks cannot


def random_search(
    value: Callable[[Tensor], Tensor], ball: Ball, like: Tensor, queries: int, rng: torch.Generator
) -> Worst:
    """The worst z found in `queries` calls of `value`, which takes z [n, d] to [n]."""
    (rows, features), worst = like.shape, Worst.unseen(like)
    place = torch.arange(features, device=like.device)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=rng, device=like.device, dtype=like.dtype)

    direction = 2 * uniform(rows, features) - 1
    for query in range(queries):
        length = max(1.0, features * 0.25 * 0.03 ** (query / queries))
        block = (place - (features * uniform(rows, 1)).floor()) % features < length
        trial = (2 * uniform(rows, 1) - 1).where(block, direction)
        if features <= _FEW_FEATURES and query % 2:
            trial = 2 * uniform(rows, features) - 1
        z = trial.sign() if ball.dual_order == 1 else trial
        z = ball.radius * z / ball.size(z).clamp(min=1e-30)
        if features <= _FEW_FEATURES and query % 4 == 1:
            z = ball.spread(uniform(rows, features))
        found = value(z := ball.project_(z))
        direction = trial.where((found >= worst.value)[:, None], direction)
        worst.offer_(z, found)
    return worst
