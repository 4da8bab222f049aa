"""Which rows get which method, while a budget of multiplications lasts.

No row gets a dearer method until every row has had the cheaper one:

1. CROWN, for the cheapest rows first. Most of its cost is in a row's ranges, which are kept.
2. α-CROWN on the last pass, for the rows that are short of their goals, the nearest first.
3. α-CROWN on all passes, one row at a time, for as long as that is likely to reach a goal.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hbounds.certificates.crown.alpha_crown import GRADIENT_COST, AlphaCrown, AlphaOptions
from hbounds.certificates.crown.graph import minimize_planes
from hbounds.certificates.crown.narrowing import Narrower
from hbounds.core.interval import Interval
from hbounds.hypotheses.norms import Ball


@dataclass(frozen=True)
class SpendingOptions:
    # The joint search holds all its passes at once. It is left out past this many values.
    max_joint_values: int = 2**24
    # It stops at a row that is short of its goal by more than this many times what the last
    # failure gained. Found by trial.
    joint_optimism: float = 1.5
    alpha: AlphaOptions = field(default_factory=AlphaOptions)


class PointRanges:
    """CROWN's ranges over the balls around the points x [n, d]. Each point's are computed once."""

    def __init__(self, narrower: Narrower, x: Tensor, ball: Ball) -> None:
        self.narrower = narrower
        self.x = x
        self.ball = ball
        self._by_point: dict[int, list[Interval]] = {}

    def compute(self, points: Tensor) -> int:
        """Those that are still missing. It returns the multiplications that this took."""
        missing = sorted(set(points.tolist()).difference(self._by_point))
        if not missing:
            return 0
        found = self.narrower.crown_ranges(self.x[missing], self.ball.take(missing))
        for row, point in enumerate(missing):
            self._by_point[point] = [of_step[row, None] for of_step in found.ranges]
        return found.multiplications

    def at(self, points: Tensor) -> list[Interval]:
        """Of every step, at points whose ranges have been computed."""
        by_point = [self._by_point[point] for point in points.tolist()]
        ranges = []
        for of_step in zip(*by_point, strict=True):
            low = torch.cat([at_point.lo for at_point in of_step])
            high = torch.cat([at_point.hi for at_point in of_step])
            ranges.append(Interval(low, high))
        return ranges

    def passes_and_cost(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """At most how many passes [n] and multiplications [n] `compute` would take for each."""
        graph = self.narrower.graph
        passes = self.x.new_zeros(len(points))
        cost = self.x.new_zeros(len(points))
        missing = [row for row, point in enumerate(points.tolist()) if point not in self._by_point]
        if not missing:
            return passes, cost
        for rows in points.new_tensor(missing).split(graph.chunk_size(copies=2)):
            intervals = graph.ranges(self.x[points[rows]], self.ball.take(points[rows]))
            passes[rows], cost[rows] = self.narrower.passes_and_cost(intervals)
        return passes, cost


class BudgetedBounds:
    """Bounds on j `functions` [n, j, c] at each of n `points`, which may repeat.

    Attributes:
        lower: [n, j]. It is −∞ at a row that the budget did not reach.
        z: where each function is likely to be low, [n, j, d].
        unspent: the multiplications that remain.
    """

    def __init__(
        self,
        ranges: PointRanges,
        points: Tensor,
        functions: Tensor,
        goals: Tensor,
        available: int,
        options: SpendingOptions,
    ) -> None:
        self.ranges = ranges
        self.graph = ranges.narrower.graph
        self.points = points
        self.functions = functions
        self.goals = goals
        self.options = options
        self.unspent = available
        self.lower = torch.full_like(goals, -math.inf)
        self.z = goals.new_zeros(*goals.shape, ranges.x.shape[1])
        self._relaxed = torch.zeros_like(points, dtype=torch.bool)
        self._optimized = torch.zeros_like(self._relaxed)
        # What one row's last pass costs, and how many times that a search for slopes does.
        self._pass_cost = functions.shape[1] * self.graph.pass_costs[-1]
        self._repeats = GRADIENT_COST * (options.alpha.iterations + 1)

    @property
    def left_out(self) -> Tensor:
        """The rows [n] that CROWN did not reach, or α-CROWN though they miss a finite goal."""
        shortfalls = self._shortfalls()
        misses_a_goal = (shortfalls >= 0) & shortfalls.isfinite()
        return ~self._relaxed | (misses_a_goal & ~self._optimized)

    def relax(self) -> None:
        """CROWN."""
        if self.unspent < self._pass_cost:
            return
        passes, range_costs = self.ranges.passes_and_cost(self.points)
        copies = int(passes.max()) + self.functions.shape[1]
        cheapest_first = range_costs.argsort(stable=True)
        for rows in self._affordable(cheapest_first, range_costs + self._pass_cost, copies):
            points = self.points[rows]
            self.unspent -= self.ranges.compute(points) + len(rows) * self._pass_cost
            form = self.graph.of_scores(self.functions[rows])
            planes = self.graph.planes(self.ranges.x[points], form, self.ranges.at(points))
            self._keep(rows, *minimize_planes(*planes, self.ranges.ball.take(points)))
            self._relaxed[rows] = True

    def optimize_last_pass(self) -> None:
        if not self._relaxed.all():
            return
        costs = self.lower.new_full((len(self.lower),), self._repeats * self._pass_cost)
        for rows in self._affordable(self._nearest_first(), costs, self.functions.shape[1]):
            self._optimize(rows, jointly=False)
            self._optimized[rows] = True

    def optimize_all_passes(self) -> None:
        if self.left_out.any():
            return
        likely_gain = math.inf
        for row in self._nearest_first():
            ranges = self.ranges.at(self.points[row, None])
            passes, range_cost = self.ranges.narrower.passes_and_cost(ranges)
            if not 0 < passes * self.graph.size <= self.options.max_joint_values:
                continue
            before = float(self._shortfalls()[row])
            cost = self._repeats * (range_cost + self._pass_cost)
            if cost > self.unspent or before > self.options.joint_optimism * likely_gain:
                return
            self._optimize(row[None], jointly=True)
            after = float(self._shortfalls()[row])
            # A search that succeeds stops early, so only a failure shows how much one can gain.
            if after >= 0:
                likely_gain = before - after

    def _shortfalls(self) -> Tensor:
        """By how much each row's worst bound misses its goal, [n]. A goal of −∞ is always met."""
        misses = (self.goals - self.lower).where(self.goals > -math.inf, -math.inf)
        return misses.amax(-1)

    def _nearest_first(self) -> Tensor:
        """The rows that are short of a goal."""
        shortfalls, rows = self._shortfalls().sort(stable=True)
        return rows[shortfalls >= 0]

    def _affordable(self, rows: Tensor, costs: Tensor, copies: int) -> Iterator[Tensor]:
        """The `rows` a few at a time, for as long as what is `unspent` covers their `costs` [n].

        Rows that go together each cost as much as the dearest, and take so many `copies` of all
        the network's values.
        """
        while len(rows):
            chunk = rows[: self.graph.chunk_size(copies)]
            counts = torch.arange(1, len(chunk) + 1, device=rows.device)
            count = int((counts * costs[chunk].cummax(0).values <= self.unspent).sum())
            if count == 0:
                return
            yield rows[:count]
            rows = rows[count:]

    def _optimize(self, rows: Tensor, jointly: bool) -> None:
        points = self.points[rows]
        search = AlphaCrown(
            narrower=self.ranges.narrower,
            x=self.ranges.x[points],
            ball=self.ranges.ball.take(points),
            ranges=self.ranges.at(points),
            options=self.options.alpha,
        )
        self._keep(rows, *search.optimize(self.functions[rows], self.goals[rows], jointly))
        self.unspent -= search.multiplications

    def _keep(self, rows: Tensor, lower: Tensor, z: Tensor) -> None:
        self.lower[rows] = self.lower[rows].fmax(lower)
        self.z[rows] = z
