"""An attack that needs no gradient, for networks whose gradients mislead.

Each row keeps a direction, and its perturbation is that direction scaled to the edge of the ball.
As in the Square attack (Andriushchenko and others, 2020), a query gives one block of neighbouring
features a new random value, and the change is kept if the attack's value does not fall. The blocks
shrink as the search goes on.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.attacks.pgd import Worst
from hbounds.hypotheses.norms import Ball


@dataclass(frozen=True)
class RandomSearchOptions:
    """All were found by trial."""

    first_block: float = 0.25  # as a share of the features
    block_decay: float = 0.03  # the last block's length over the first's
    # With at most so many features, fresh random points find what blocks cannot. Every second
    # query then redraws the whole direction, and every fourth tries a point inside the ball.
    few_features: int = 8


OPTIONS = RandomSearchOptions()


def random_search(
    value: Callable[[Tensor], Tensor],
    ball: Ball,
    like: Tensor,
    queries: int,
    rng: torch.Generator,
    options: RandomSearchOptions = OPTIONS,
) -> Worst:
    """The worst z found in so many calls of `value`, which takes z [n, d] to [n]."""
    rows, features = like.shape
    few_features = features <= options.few_features
    columns = torch.arange(features, device=like.device)

    def uniform(*shape: int) -> Tensor:
        return torch.rand(shape, generator=rng, device=like.device, dtype=like.dtype)

    worst = Worst.unseen(like)
    direction = 2 * uniform(rows, features) - 1
    for query in range(queries):
        block_share = options.first_block * options.block_decay ** (query / queries)
        block_length = max(1.0, features * block_share)
        block_start = (features * uniform(rows, 1)).floor()
        in_block = (columns - block_start) % features < block_length
        block_value = 2 * uniform(rows, 1) - 1
        trial = torch.where(in_block, block_value, direction)
        if few_features and query % 2 == 1:
            trial = 2 * uniform(rows, features) - 1

        z = _to_edge(ball, trial)
        if few_features and query % 4 == 1:
            z = ball.random_start(uniform(rows, features))
        z = ball.project(z)

        found = value(z)
        no_lower = found >= worst.value
        direction = torch.where(no_lower[:, None], trial, direction)
        worst.offer_(z, found)
    return worst


def _to_edge(ball: Ball, direction: Tensor) -> Tensor:
    """The direction [n, d] scaled to the ball's radius; for ℓ∞, the vertex that it points to."""
    if ball.dual_order == 1:
        direction = direction.sign()
    return ball.radius * direction / ball.size(direction).clamp(min=1e-30)
