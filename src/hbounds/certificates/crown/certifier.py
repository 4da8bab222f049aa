"""The certifier of a user's network: intervals for every row, and more while the budget lasts.

    lower_bounds    IBP, which is cheap enough for every row
    planes          CROWN, which boxes.py asks for in few dimensions
    tighten         CROWN and then α-CROWN on the last pass, as spending.py shares them out
    prove_margins   the same, and then α-CROWN on all passes

All is computed in float64, without directed rounding. So each bound on a function f is lowered by
‖f‖₁ times the row's `rounding`, which is a small share of the largest value in the network there.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.coverage import Uncovered
from hbounds.certificates.crown.decompositions import LOWEST
from hbounds.certificates.crown.graph import Graph
from hbounds.certificates.crown.narrowing import Narrower
from hbounds.certificates.crown.spending import BudgetedBounds, PointRanges, SpendingOptions
from hbounds.certificates.crown.tracing import traced
from hbounds.certificates.interface import Certifier, MarginProofs, TightenedBounds
from hbounds.hypotheses.module import ModuleStack


@dataclass(frozen=True)
class NetworkOptions:
    # This many multiplications count as one node of a budget. It defines the unit of `branches`
    # and `loss_branches` for a user's network.
    node_multiplications: int = 2**22
    # What `cost` charges. An unstable entry takes two, and this is a rough margin above that.
    passes_per_entry: int = 4
    # The allowance for rounding, as a share of the largest value in the network: about a million
    # rounding steps of float64, or if any of the network runs in float32, a hundred of those.
    float64_rounding: float = 1e-10
    float32_rounding: float = 1e-5
    spending: SpendingOptions = field(default_factory=SpendingOptions)


NETWORKS = NetworkOptions()


@dataclass(frozen=True)
class NetworkCertifier(Certifier):
    """It shares its `ranges` with all the parts that are taken of it."""

    members = ModuleStack
    can_tighten = True

    graph: Graph
    ranges: PointRanges  # around the points that it was made for
    points: Tensor  # which of those each row is, [n]
    options: NetworkOptions = NETWORKS

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        """It raises `Uncovered` if the network uses an operation that has no rules."""
        trace = traced(model, x.shape[1])
        tensors = {name: tensor[0] for name, tensor in model.tensors().items()}
        graph = Graph.of(trace.steps(tensors, x), threat, x)
        largest = torch.cat([_largest_value(graph, rows) for rows in x.split(graph.chunk_size(1))])
        share = NETWORKS.float32_rounding if trace.uses_float32 else NETWORKS.float64_rounding
        ball = threat.ball(x)
        ranges = PointRanges(Narrower(graph), x, ball)
        return cls(ball, share * largest, graph, ranges, torch.arange(len(x), device=x.device))

    @classmethod
    def obstacle(cls, model: Any, x: Tensor, threat: Threat) -> str:
        """The trace must exist, and give the network's own scores: at x, and across its ball."""
        try:
            certifier = cls.of(model, x, threat)
        except Uncovered as error:
            return f"its network {error}"
        uniform = torch.rand(x.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        on_edge = certifier.ball.steepest(uniform.to(x) - 0.5)
        for z in (torch.zeros_like(x), on_edge):
            by_trace = certifier.scores(z)
            # Attacks run the network with gradients, and PyTorch may then take another path.
            for with_gradients in (True, False):
                with torch.set_grad_enabled(with_gradients):
                    by_network = model.scores(threat.moved(x, z)[None])[0].detach()
                difference = by_trace - by_network
                if model.zero_sum[0]:  # the model centres its scores, and the trace does not
                    difference = difference - difference.mean(-1, keepdim=True)
                if not (difference.abs().amax(-1) <= certifier.rounding).all():
                    return "its network gives other scores than its trace does"
        return ""

    def __getitem__(self, rows: Any) -> Self:
        return replace(super().__getitem__(rows), points=self.points[rows])

    @cached_property
    def x(self) -> Tensor:
        """[n, d]."""
        return self.ranges.x[self.points]

    def scores(self, z: Tensor) -> Tensor:
        moved = self.x + self.graph.radii * z
        chunks = moved.split(self.graph.chunk_size(1))
        return torch.cat([self.graph.values(chunk)[-1][:, 0] for chunk in chunks])

    @property
    def influence(self) -> Tensor:
        return self.graph.radii.abs()

    @property
    def cost(self) -> float:
        """A rough count, as if every entry of a ReLU or a pooling took several backward passes."""
        multiplications = sum(
            self.options.passes_per_entry * step.shape.numel() * pass_cost
            for step, pass_cost in zip(self.graph.steps, self.graph.pass_costs, strict=True)
            if not step.operation.affine
        )
        return max(1.0, multiplications / self.options.node_multiplications)

    def lower_bounds(self, functions: Tensor) -> Tensor:
        """By intervals alone."""
        parts = (self[rows] for rows in self.chunks(copies=2))
        bounds = [self.graph.by_intervals(part.x, part.ball, functions[None]) for part in parts]
        return _finite_or_open(torch.cat(bounds) - self._allowance(functions[None]))

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        """By CROWN. The ranges are computed anew, since the `ball` may have been made smaller."""
        heights = []
        slopes = []
        for rows in self.chunks(copies=2 * functions.shape[1]):
            of_rows = functions[rows] if len(functions) > 1 else functions
            ranges = self.ranges.narrower.crown_ranges(self.x[rows], self.ball.take(rows)).ranges
            height, slope = self.graph.planes(self.x[rows], self.graph.of_scores(of_rows), ranges)
            heights.append(height)
            slopes.append(slope.expand(len(height), -1, -1))
        return torch.cat(heights) - self._allowance(functions), torch.cat(slopes)

    def tighten(
        self, functions: Tensor, goals: Tensor, budget: int, jointly: bool = False
    ) -> TightenedBounds:
        """By CROWN and α-CROWN. If `jointly`, any budget left goes to α-CROWN on all passes."""
        allowance = self._allowance(functions)
        available = budget * self.options.node_multiplications
        bounds = BudgetedBounds(
            self.ranges, self.points, functions, goals + allowance, available, self.options.spending
        )
        bounds.relax()
        bounds.optimize_last_pass()
        if jointly:
            bounds.optimize_all_passes()
        spent = math.ceil((available - bounds.unspent) / self.options.node_multiplications)
        lower = _finite_or_open(bounds.lower - allowance)
        return TightenedBounds(lower, bounds.z, spent, bounds.left_out)

    def prove_margins(self, rows: Tensor, functions: Tensor, budget: int) -> MarginProofs:
        # A row's margins share its ranges, so they go into one table [points, most margins, c].
        # A row with fewer margins repeats its first.
        points, point, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
        firsts = counts.cumsum(0) - counts
        column = torch.arange(len(rows), device=rows.device) - firsts[point]
        table = functions[firsts, None].repeat(1, int(counts.max()), 1)
        table[point, column] = functions

        goals = torch.zeros_like(table[..., 0])
        bounds = self[points].tighten(table, goals, budget, jointly=True)
        certified = bounds.lower[point, column] > 0
        z = bounds.z[point, column] if bounds.spent else None
        return MarginProofs(certified, z, bounds.spent, bounds.left_out[point] & ~certified)

    def chunks(self, copies: int) -> Iterator[slice]:
        """Runs of rows that fit in memory, if each row takes so many copies of all the values."""
        size = self.graph.chunk_size(copies)
        return (slice(first, first + size) for first in range(0, len(self.x), size))

    def _allowance(self, functions: Tensor) -> Tensor:
        """For rounding, [n or 1, j, c] -> [n, j]."""
        return self.rounding[:, None] * functions.abs().sum(-1)


def _largest_value(graph: Graph, x: Tensor) -> Tensor:
    """The largest magnitude in any step, apart from padding that stands for −∞: [n, d] -> [n]."""
    largest = x.new_zeros(len(x))
    for value in graph.values(x):
        magnitudes = value.masked_fill(value == LOWEST, 0).abs()
        largest = largest.maximum(magnitudes.flatten(1).amax(1))
    return largest


def _finite_or_open(lower: Tensor) -> Tensor:
    """A lower bound that overflowed, to NaN or to either infinity, says nothing."""
    return lower.where(lower.isfinite(), -math.inf)
