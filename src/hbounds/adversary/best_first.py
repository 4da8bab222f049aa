"""Best-first branch and bound, for the suprema of many rows at once under one budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self, TypeVar

import torch
from torch import Tensor

# A node is closed once it adds less than this share of the mean supremum to its row's interval.
PRECISION = 1e-3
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

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(torch.cat, zip(self.tensors(), other.tensors(), strict=True)))

    def kept_with(self, index: Tensor, more: Self) -> Self:
        """`self[index] + more`, in one copy."""
        joined = []
        for old, new in zip(self.tensors(), more.tensors(), strict=True):
            joined.append(both := old.new_empty(len(index) + len(new), *old.shape[1:]))
            torch.index_select(old, 0, index, out=both[: len(index)])
            both[len(index) :] = new
        return type(self)(*joined)

    def doubled(self) -> Self:
        """Two copies of every node: all the first ones, and then all the second ones."""
        return self + self

    def bounded_by(self, upper: Tensor) -> Self:
        """An end that overflowed into NaN says nothing."""
        return replace(self, upper=self.upper.fmin(upper))


N = TypeVar("N", bound=Nodes)


def best_first(
    nodes: N, split: Callable[[N], N], lower: Tensor, weights: Tensor, budget: int
) -> Tensor:
    """Each row's upper end, [n], once at most `budget` more nodes are made.

    `split` gives the children that cover some nodes, and may raise `lower` [n] in place. Nodes are
    split in the order of what they add to the width of Σ weights·supremum.
    """
    closed = torch.full_like(lower, -math.inf)
    most = max(_LEAST_ROUND, _MOST_VALUES // sum(t[:1].numel() for t in nodes.tensors()))
    while len(nodes.row):
        gap = (nodes.upper - lower[nodes.row]).nan_to_num_(0.0, 0.0) * weights[nodes.row]
        enough = PRECISION * (weights * lower).nan_to_num(0.0, 0.0).mean()
        order = gap.argsort(descending=True, stable=True)
        kept = min(int((gap > enough).sum()), budget // 2, most)
        closed.scatter_reduce_(0, nodes.row[order[kept:]], nodes.upper[order[kept:]], "amax")
        if not kept:
            break
        taken = min(kept, max(min(_LEAST_ROUND, budget // 16 + 1), kept // 4))
        nodes = nodes.kept_with(order[taken:kept], split(nodes[order[:taken]]))
        budget -= 2 * taken
    return closed
