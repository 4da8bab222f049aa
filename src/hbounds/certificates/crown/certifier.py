"""The certifier of a user's network: intervals for every row, and more while the budget lasts.

    lower_bounds    IBP, which is cheap enough for every row
    planes          CROWN, which boxes.py asks for in few dimensions
    tighten         α-CROWN on the last pass, for the cheapest rows first
    prove_margins   the same, and then α-CROWN on all passes, for the rows nearest to a proof

All is computed in float64, without directed rounding. So each bound on a function f is lowered by
‖f‖₁ times the row's `rounding`, which is a small share of the largest value in the network there.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.alpha_crown import GRADIENT_COST, AlphaCrown, AlphaOptions
from hbounds.certificates.crown.coverage import Uncovered
from hbounds.certificates.crown.decompositions import LOWEST
from hbounds.certificates.crown.graph import Graph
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
    # The joint search holds all its passes at once. It is left out past this many values.
    max_joint_values: int = 2**24
    # It stops at a row that is short of its goal by more than this many times what the last
    # failure gained. Found by trial.
    joint_optimism: float = 1.5
    alpha: AlphaOptions = field(default_factory=AlphaOptions)


NETWORKS = NetworkOptions()


@dataclass(frozen=True)
class NetworkCertifier(Certifier):
    """It stores no ranges, and takes a few rows at a time, so its memory is bounded."""

    members = ModuleStack
    can_tighten = True

    x: Tensor  # [n, d]
    graph: Graph
    options: NetworkOptions = NETWORKS

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        """It raises `Uncovered` if the network uses an operation that has no rules."""
        trace = traced(model, x.shape[1])
        tensors = {name: tensor[0] for name, tensor in model.tensors().items()}
        graph = Graph.of(trace.steps(tensors, x), threat, x)
        largest = torch.cat([_largest_value(graph, rows) for rows in x.split(graph.chunk_size(1))])
        share = NETWORKS.float32_rounding if trace.uses_float32 else NETWORKS.float64_rounding
        return cls(threat.ball(x), share * largest, x, graph)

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
        return replace(super().__getitem__(rows), x=self.x[rows])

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
        """By CROWN."""
        heights = []
        slopes = []
        for rows in self.chunks(copies=2 * functions.shape[1]):
            of_rows = functions[rows] if len(functions) > 1 else functions
            height, slope = self.crown(rows).planes(of_rows)
            heights.append(height)
            slopes.append(slope.expand(len(height), -1, -1))
        return torch.cat(heights) - self._allowance(functions), torch.cat(slopes)

    def tighten(
        self, functions: Tensor, goals: Tensor, budget: int, jointly: bool = False
    ) -> TightenedBounds:
        """By α-CROWN on the last pass. If `jointly`, any budget left goes to all passes."""
        allowance = self._allowance(functions)
        available = budget * self.options.node_multiplications
        search = _BudgetedSearch(self, functions, goals + allowance, available)
        search.run(jointly)
        spent = math.ceil((available - search.left) / self.options.node_multiplications)
        return TightenedBounds(_finite_or_open(search.lower - allowance), search.z, spent)

    def prove_margins(self, rows: Tensor, functions: Tensor, budget: int) -> MarginProofs | None:
        # A row's margins share its ranges, so they go into one table [points, most margins, c].
        # A row with fewer margins repeats its first.
        points, point, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
        firsts = counts.cumsum(0) - counts
        column = torch.arange(len(rows), device=rows.device) - firsts[point]
        table = functions[firsts, None].repeat(1, int(counts.max()), 1)
        table[point, column] = functions

        goals = torch.zeros_like(table[..., 0])
        bounds = self[points].tighten(table, goals, budget, jointly=True)
        if bounds.spent == 0:
            return None
        return MarginProofs(bounds.lower[point, column] > 0, bounds.z[point, column], bounds.spent)

    def crown(self, rows: Tensor | slice) -> AlphaCrown:
        """With the ranges of some rows computed."""
        return AlphaCrown(self.graph, self.x[rows], self.ball.take(rows), self.options.alpha)

    def chunks(self, copies: int) -> Iterator[slice]:
        """Runs of rows that fit in memory, if each row takes so many copies of all the values."""
        size = self.graph.chunk_size(copies)
        return (slice(first, first + size) for first in range(0, len(self.x), size))

    def _allowance(self, functions: Tensor) -> Tensor:
        """For rounding, [n or 1, j, c] -> [n, j]."""
        return self.rounding[:, None] * functions.abs().sum(-1)


class _BudgetedSearch:
    """Decides which rows get α-CROWN, while there are multiplications `left`.

    Its results are `lower` [n, j], which is −∞ for a row that was not reached, and `z` [n, j, d].
    """

    def __init__(
        self, certifier: NetworkCertifier, functions: Tensor, goals: Tensor, available: int
    ) -> None:
        self.certifier = certifier
        self.graph = certifier.graph
        self.options = certifier.options
        self.functions = functions
        self.goals = goals
        self.left = available
        self.lower = torch.full_like(goals, -math.inf)
        self.z = goals.new_zeros(*goals.shape, certifier.x.shape[1])
        # What a whole search costs, in passes without a gradient; and what it costs for one row, if
        # only the last pass is searched.
        self.repeats = GRADIENT_COST * (self.options.alpha.iterations + 1)
        self.last_pass_cost = self.repeats * functions.shape[1] * self.graph.pass_costs[-1]

    def run(self, jointly: bool) -> None:
        if self.left < self.last_pass_cost or self.graph.last == 0:
            return
        passes, range_costs = self._range_passes()
        self._search_last_pass(range_costs)
        if jointly:
            fits_memory = passes * self.graph.size <= self.options.max_joint_values
            self._search_all_passes((passes > 0) & fits_memory, range_costs)

    def _range_passes(self) -> tuple[Tensor, Tensor]:
        """At most how many passes each row's ranges take, [n], and how many multiplications."""
        x = self.certifier.x
        passes = x.new_zeros(len(x))
        costs = x.new_zeros(len(x))
        for rows in self.certifier.chunks(copies=2):
            ranges = self.graph.ranges(x[rows], self.certifier.ball.take(rows))
            for place, step in enumerate(self.graph.steps[1:], start=1):
                count = 2 * self.graph.worth_narrowing(place, ranges).flatten(1).sum(1)
                passes[rows] += count
                costs[rows] += count * self.graph.pass_costs[step.inputs[0]]
        return passes, costs

    def _search_last_pass(self, range_costs: Tensor) -> None:
        """The cheapest rows come first, so that the budget reaches the most."""
        # With its slopes and their gradients, a function takes several copies of all the values.
        chunk_size = self.graph.chunk_size(4 * self.functions.shape[1])
        for rows in range_costs.argsort(stable=True).split(chunk_size):
            dearest = float(range_costs[rows[-1]]) + self.last_pass_cost
            affordable = int(self.left // dearest)
            if affordable > 0:
                self._improve(rows[:affordable], jointly=False)

    def _search_all_passes(self, eligible: Tensor, range_costs: Tensor) -> None:
        """One row at a time, beginning with those that fall least short of their goals."""
        shortfalls = (self.goals - self.lower).amax(-1)
        rows = (eligible & (shortfalls >= 0) & shortfalls.isfinite()).nonzero()[:, 0]
        likely_gain = math.inf
        for row in rows[shortfalls[rows].argsort(stable=True)]:
            cost = self.repeats * range_costs[row] + self.last_pass_cost
            if cost > self.left or shortfalls[row] > self.options.joint_optimism * likely_gain:
                return
            self._improve(row[None], jointly=True)
            shortfall = (self.goals[row] - self.lower[row]).max()
            # A search that succeeds stops early, so only a failure shows how much one can gain.
            if shortfall >= 0:
                likely_gain = float(shortfalls[row] - shortfall)

    def _improve(self, rows: Tensor, jointly: bool) -> None:
        crown = self.certifier.crown(rows)
        lower, z = crown.optimize(self.functions[rows], self.goals[rows], jointly)
        self.lower[rows] = self.lower[rows].fmax(lower)
        self.z[rows] = z
        self.left -= crown.multiplications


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
