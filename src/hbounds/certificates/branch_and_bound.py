"""Best-first branch and bound, for the suprema of many rows at once under one budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self, TypeVar

import torch
from torch import Tensor

# A node is closed once it adds less than this share of the mean supremum to its row's interval.
PRECISION = 1e-3
_STALLED = PRECISION / 4  # of the sum: what twice the nodes must take off its width
_MOST_VALUES = 2**23  # over all the open nodes
_LEAST_ROUND = 256  # nodes, since a round of fewer takes about as long


@dataclass(frozen=True)
class Nodes:
    """Regions, each of one `row`'s ball, with an `upper` end of the loss there."""

    row: Tensor
    upper: Tensor

    def tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]

    def __getitem__(self, index: Tensor) -> Self:
        index = index.nonzero()[:, 0] if index.dtype == torch.bool else index
        return type(self)(*(tensor.index_select(0, index) for tensor in self.tensors()))

    def put_(self, places: Tensor, more: Self) -> None:
        for old, new in zip(self.tensors(), more.tensors(), strict=True):
            old.index_copy_(0, places, new)

    def doubled(self) -> Self:
        """Two copies of every node: all the first ones, and then all the second ones."""
        return type(self)(*(torch.cat([tensor, tensor]) for tensor in self.tensors()))

    def bounded_by(self, upper: Tensor) -> Self:
        """An end that overflowed into NaN says nothing."""
        return replace(self, upper=self.upper.fmin(upper))


N = TypeVar("N", bound=Nodes)


def _worth(gap: Tensor, row: Tensor, rows: int) -> Tensor:
    """A row's end falls only once all its top nodes are split, so they share what that gains."""
    top = gap.new_zeros(rows).scatter_reduce_(0, row, gap, "amax").take(row)
    near = (gap / top).square_().square_().nan_to_num_(0.0)
    crowd = gap.new_zeros(rows).index_add_(0, row, near).pow_(1.25).take(row)
    return (gap * near / crowd).where(gap > 0, -1.0)


def best_first(
    nodes: N, split: Callable[[N], N], lower: Tensor, weights: Tensor, budget: int
) -> Tensor:
    """Each row's upper end, [n], once at most `budget` more nodes are made.

    `split` makes children of some `doubled` nodes, and may raise `lower` [n] in place. Nodes are
    split in the order of their worth to the width of Σ weights·supremum, until that stalls.
    """
    closed, pool = torch.full_like(lower, -math.inf), nodes.doubled()
    pool.upper[len(nodes.row) :] = -math.inf  # which marks a free place
    most = max(_LEAST_ROUND, _MOST_VALUES // sum(t[:1].numel() for t in nodes.tensors()))
    spent, review, width = 0, max(8 * _LEAST_ROUND, len(lower)), math.inf
    while True:
        total = float((weights * lower).nan_to_num(0.0, 0.0, 0.0).sum())
        room = min((budget - spent) // 2, most)
        if spent >= review:
            ends = closed.scatter_reduce(0, pool.row, pool.upper, "amax").maximum(lower)
            before, width, review = width, float(weights @ (ends - lower)), 2 * spent
            room *= not before - width < _STALLED * total
        gap = (pool.upper - lower.take(pool.row)).nan_to_num_(0.0, 0.0, 0.0)
        gap *= weights.take(pool.row)
        free = gap <= PRECISION * total / len(lower)
        if (kept := len(free) - int(free.sum())) > room:
            kept = max(0, room)
            free.fill_(True).index_fill_(0, gap.topk(kept, sorted=False).indices, False)
        closed.scatter_reduce_(0, pool.row, pool.upper.where(free, -math.inf), "amax")
        if not kept:
            return closed
        taken = min(kept, max(min(_LEAST_ROUND, budget // 16 + 1), kept // 4, room // 12))
        worth = _worth(gap.masked_fill_(free, 0), pool.row, len(lower))
        chosen = worth.topk(taken, sorted=False).indices
        children, spent = split(pool[chosen.repeat(2)]), spent + 2 * taken
        pool.upper.masked_fill_(free.index_fill_(0, chosen, True), -math.inf)
        if len(children.row) > int(free.sum()):
            pool, free = pool.doubled(), torch.cat([free, torch.ones_like(free)])
            pool.upper.masked_fill_(free, -math.inf)
        pool.put_(free.nonzero()[: len(children.row), 0], children)
