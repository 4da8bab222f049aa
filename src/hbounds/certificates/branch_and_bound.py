"""Best-first branch and bound, for the suprema of many rows at once under one budget of nodes.

Each row is one maximization over a ball. A node is a region of that ball, with an upper bound on
the objective there. A row's nodes always cover its ball, so the largest of their bounds is an
upper end of its supremum, whenever the search stops. Which nodes are pruned, and which are
selected, therefore decides how narrow the result is, and never whether it is sound.

A `BranchingProblem` says how to split a region and how to bound it. There are three:

    boxes.py            a loss, by halving boxes of inputs
    chords.py           a loss, by splitting the ranges of its terms and a network's units
    relu_branching.py   whether a margin can fall to 0, by splitting a network's units

Bunel and others describe the method for networks, in "Branch and Bound for Piecewise Linear Neural
Network Verification" (2020).
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor


@dataclass(frozen=True)
class BranchingOptions:
    # A node is pruned once it adds less than this share of the rows' mean supremum to the width.
    # So those nodes leave the weighted sum at most about 0.1% wide.
    tolerance: float = 1e-3
    # The search ends early if doubling its nodes took less than this share of the sum off the
    # width. A max loss or a ρ-margin often gets there on a small part of the budget.
    least_progress: float = 2.5e-4
    # Progress is first measured at this many nodes, or at one for each row if that is more.
    first_review: int = 2048
    # The budget is spent in about this many batches. More of them follow the priorities more
    # closely, and fewer spend less time in Python. Found by trial.
    rounds: int = 32
    # But a batch below this size takes about as long, so a small budget has fewer rounds: down to
    # `least_rounds`. Found by trial.
    least_batch: int = 256
    least_rounds: int = 8
    # How many numbers the open nodes may hold together, which bounds the memory.
    max_values: int = 2**23

    def batch_size(self, budget: int) -> int:
        """How many nodes are split in each round."""
        splits = budget // 2
        for_speed = min(self.least_batch, splits // self.least_rounds)
        return max(1, splits // self.rounds, for_speed)


BRANCHING = BranchingOptions()


@dataclass(frozen=True)
class Nodes:
    """A batch of regions. A subclass adds the tensors that describe them, each [nodes, …]."""

    row: Tensor  # whose ball the region is a part of, [nodes]
    upper: Tensor  # at least the objective anywhere in the region, [nodes]

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, indices: Tensor) -> Self:
        """A copy of the nodes at these indices."""
        return type(self)(*(tensor.index_select(0, indices) for tensor in self._tensors()))

    def joined(self, others: Self) -> Self:
        pairs = zip(self._tensors(), others._tensors(), strict=True)
        return type(self)(*(torch.cat(pair) for pair in pairs))

    def bounded_by(self, upper: Tensor) -> Self:
        """With the lesser of the old and the new bound. A new one that is NaN is ignored."""
        return replace(self, upper=self.upper.fmin(upper))

    @property
    def values_per_node(self) -> int:
        return sum(tensor.shape[1:].numel() for tensor in self._tensors())

    def _tensors(self) -> list[Tensor]:
        return [getattr(self, field.name) for field in fields(self)]


N = TypeVar("N", bound=Nodes)


class BranchingProblem(Protocol[N]):
    """What the search needs to know of an objective. It aims to narrow Σ weight·supremum."""

    @property
    def weights(self) -> Tensor:
        """Of the rows, [rows]."""

    @property
    def incumbent(self) -> Tensor:
        """Each row's best value so far, [rows]. No node at or below it is worth splitting."""

    def branch(self, parents: N) -> N:
        """At most two children for each parent. They cover its region, and inherit its bound."""

    def bound(self, nodes: N) -> N:
        """The nodes with bounds of their own. On the way it may raise the `incumbent`."""


@dataclass(frozen=True)
class BranchingResult:
    upper: Tensor  # of each row's supremum over its roots, or −∞ if it has none: [rows]
    spent: int  # nodes, not counting the roots


def branch_and_bound(
    problem: BranchingProblem[N], roots: N, budget: int, options: BranchingOptions = BRANCHING
) -> BranchingResult:
    """Lower the bounds that the `roots` come with, by making at most `budget` more nodes."""
    max_open = max(1, options.max_values // roots.values_per_node)
    batch_size = options.batch_size(budget)
    pruned_upper = torch.full_like(problem.incumbent, -math.inf)
    progress = _Progress(problem, options)
    nodes = roots
    spent = 0
    while True:
        # Prune: keep the nodes that are worth splitting, as many as budget and memory allow.
        gaps = _gaps(problem, nodes, pruned_upper, options)
        capacity = min(int(gaps.count_nonzero()), (budget - spent) // 2, max_open)
        if progress.has_stalled(nodes, pruned_upper, spent):
            capacity = 0
        priorities = _priorities(gaps, nodes.row, len(pruned_upper))
        best_first = priorities.topk(capacity).indices
        upper_if_pruned = nodes.upper.index_fill(0, best_first, -math.inf)
        pruned_upper = pruned_upper.scatter_reduce(0, nodes.row, upper_if_pruned, "amax")
        if capacity == 0:
            return BranchingResult(pruned_upper, spent)

        # Select, branch and bound.
        selected = nodes[best_first[:batch_size]]
        waiting = nodes[best_first[batch_size:]]
        children = problem.bound(problem.branch(selected))
        nodes = waiting.joined(children)
        spent += 2 * len(selected)


class _Progress(Generic[N]):
    """Measures the width of Σ weight·supremum each time that the nodes have doubled."""

    def __init__(self, problem: BranchingProblem[N], options: BranchingOptions) -> None:
        self.problem = problem
        self.options = options
        self.next_review = max(options.first_review, len(problem.weights))
        self.width = math.inf

    def has_stalled(self, nodes: N, pruned_upper: Tensor, spent: int) -> bool:
        if spent < self.next_review:
            return False
        upper = pruned_upper.scatter_reduce(0, nodes.row, nodes.upper, "amax")
        width = float(self.problem.weights @ (upper - self.problem.incumbent).clamp(min=0))
        gain = self.width - width
        self.width = width
        self.next_review = 2 * spent
        return gain < self.options.least_progress * _incumbent_sum(self.problem)


def _incumbent_sum(problem: BranchingProblem[N]) -> float:
    """|Σ weight·incumbent| over the rows where that is finite: the scale of the tolerances."""
    return abs(float((problem.weights * problem.incumbent).nan_to_num(0.0, 0.0, 0.0).sum()))


def _gaps(
    problem: BranchingProblem[N], nodes: N, pruned_upper: Tensor, options: BranchingOptions
) -> Tensor:
    """weight·(upper − incumbent) for each node, or 0 if it is not worth splitting: [nodes]."""
    gaps = problem.weights[nodes.row] * (nodes.upper - problem.incumbent[nodes.row])
    matters = gaps > options.tolerance * _incumbent_sum(problem) / len(pruned_upper)
    # A row's upper end can never fall below that of a node that it has lost already.
    can_help = nodes.upper > pruned_upper[nodes.row]
    # A bound that overflowed stays infinite, since its children's would overflow too.
    return gaps.where(matters & can_help & gaps.isfinite(), 0.0)


def _priorities(gaps: Tensor, row: Tensor, row_count: int) -> Tensor:
    """About what splitting each node takes off the width, or −1 if its gap is 0: [nodes].

    A row's upper end falls only once all its high nodes have been split, so they share the gain.
    A node's priority is its gap, times its share in the sum of its row's gaps.
    """
    row_sums = gaps.new_zeros(row_count).index_add(0, row, gaps)
    shares = gaps / row_sums[row]
    return (gaps * shares).where(gaps > 0, -1.0)
