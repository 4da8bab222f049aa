"""Intervals for every point (Gowal and others, 2018); then relaxation, while the budget lasts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.decompositions import LOWEST
from hbounds.certificates.crown.graph import CHUNK, Graph
from hbounds.certificates.crown.relaxed import STEPS, Relaxed
from hbounds.certificates.crown.tracing import Uncovered, traced
from hbounds.certificates.interface import Certifier, Decided, Refined
from hbounds.hypotheses.module import ModuleStack

NODE = 2**22  # multiplications that count as one node of a budget
_ROUNDING = {False: 1e-10, True: 1e-5}  # of the largest value, by whether any is in float32
_MOST_JOINT = 2**24  # values of all steps and passes, for the slopes that are improved together


def _largest(values: Tensor) -> Tensor:
    """The largest magnitude in each row, without any padding that stands for −∞."""
    return values.masked_fill(values == LOWEST, 0).flatten(1).abs().amax(1)


@dataclass(frozen=True)
class NetworkCertifier(Certifier):
    """It keeps no range, and takes a few rows at a time, so its memory is bounded."""

    members = ModuleStack

    x: Tensor
    graph: Graph

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        trace, sizes = traced(model, x.shape[1]), []
        tensors = {name: tensor[0] for name, tensor in model.tensors().items()}
        graph = Graph.of(trace.steps(tensors, x), threat, x)
        for rows in x.split(max(1, CHUNK // graph.size)):
            sizes.append(torch.stack([_largest(value) for value in graph.values(rows)]).amax(0))
        rounding = _ROUNDING[trace.single] * torch.cat(sizes)
        return cls(threat.ball(x), rounding, x, graph)

    @classmethod
    def obstacle(cls, model: Any, x: Tensor, threat: Threat) -> str:
        """The trace must give the network's own scores: at the points, and across their balls."""
        try:
            around = cls.of(model, x, threat)
        except Uncovered as error:
            return f"its network {error}"
        uniform = torch.rand(x.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        for z in (0 * x, around.ball.steepest(uniform.to(x) - 0.5)):
            with torch.enable_grad():  # as an attack runs it
                attacked = model.scores(threat.moved(x, z)[None])[0].detach()
            for scores in (attacked, model.scores(threat.moved(x, z)[None])[0]):
                off = around.scores(z) - scores
                off = off - off.mean(-1, keepdim=True) * model.zero_sum[0]
                if not (off.abs().amax(-1) <= around.rounding).all():
                    return "its network gives other scores than its trace does"
        return ""

    def __getitem__(self, rows: Any) -> Self:
        return replace(super().__getitem__(rows), x=self.x[rows])

    def _parts(self, functions: Tensor, copies: int) -> Iterator[tuple[Self, Tensor]]:
        size = max(1, CHUNK // (copies * self.graph.size))
        for rows in (slice(first, first + size) for first in range(0, len(self.x), size)):
            yield self[rows], functions[rows] if len(functions) > 1 else functions

    def _slack(self, functions: Tensor) -> Tensor:
        return self.rounding[:, None] * functions.abs().sum(-1)

    def scores(self, z: Tensor) -> Tensor:
        parts = self._parts(self.x + self.graph.radii * z, 1)
        return torch.cat([self.graph.values(moved)[-1][:, 0] for _, moved in parts])

    @property
    def influence(self) -> Tensor:
        return self.graph.radii.abs()

    @property
    def cost(self) -> float:
        looser = (i for i, step in enumerate(self.graph.steps) if not step.operation.affine)
        work = sum(self.graph.steps[i].shape.numel() * self.graph.costs[i] for i in looser)
        return max(1.0, 4 * work / NODE)

    def lower_bounds(self, functions: Tensor) -> Tensor:
        """By intervals alone."""
        parts = self._parts(functions[None], 2)
        found = torch.cat([self.graph.by_intervals(near.x, near.ball, own) for near, own in parts])
        return (found - self._slack(functions[None])).nan_to_num(-math.inf, -math.inf, -math.inf)

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        found = []
        for near, own in self._parts(functions, 2 * functions.shape[1]):
            height, slope = Relaxed(self.graph, near.x, near.ball).planes(own)
            found.append((height - near._slack(own), slope.expand(len(height), -1, -1)))
        heights, slopes = zip(*found, strict=True)
        return torch.cat(heights), torch.cat(slopes)

    def _loose_counts(self) -> tuple[Tensor, Tensor]:
        """For each row, at most how many passes its ranges take, and how many multiplications."""
        graph, found = self.graph, []
        costs = self.x.new_tensor([graph.costs[step.inputs[0]] for step in graph.steps[1:]])
        for near, _ in self._parts(self.x, 2):
            ranges = graph.ranges(near.x, near.ball)
            counts = [graph.loose(i, ranges).flatten(1).sum(1) for i in range(1, len(graph.steps))]
            found.append(2 * torch.stack(counts, 1).to(costs))
        return torch.cat(found).sum(1), torch.cat(found) @ costs

    def refined(
        self, functions: Tensor, enough: Tensor, nodes: int, jointly: bool = False
    ) -> Refined:
        """The rows with the least to do come first, and then `jointly` those nearest to enough."""
        lower, enough = torch.full_like(enough, -math.inf), enough + self._slack(functions)
        z, left = self.x.new_zeros(*lower.shape, self.x.shape[1]), nodes * NODE
        last = 3 * (STEPS + 1) * functions.shape[1] * self.graph.costs[-1]
        if left < last or len(self.graph.steps) == 1:
            return Refined(lower, z, 0)

        def improve(rows: Tensor, jointly: bool) -> int:
            relaxed = Relaxed(self.graph, self.x[rows], self.ball.take(rows))
            found, z[rows] = relaxed.lower_ends(functions[rows], enough[rows], jointly)
            lower[rows] = lower[rows].fmax(found)
            return relaxed.work

        passes, work = self._loose_counts()
        size = max(1, CHUNK // (4 * functions.shape[1] * self.graph.size))
        for rows in work.argsort(stable=True).split(size):
            if len(rows := rows[: max(0, int(left // (work[rows[-1]] + last)))]):
                left -= improve(rows, False)
        short, gain = (enough - lower).amax(-1), math.inf
        wanted = jointly & (short >= 0) & (short < math.inf) & (passes > 0)
        wanted &= passes * self.graph.size <= _MOST_JOINT
        for row in short.where(wanted, math.inf).argsort(stable=True)[: int(wanted.sum()), None]:
            if left < 3 * (STEPS + 1) * work[row] + last or short[row] > 1.5 * gain:
                break
            left -= improve(row, True)
            if (still := (enough - lower)[row].max()) >= 0:  # that is as much as it can gain here
                gain = float(short[row] - still)
        lower = (lower - self._slack(functions)).nan_to_num(-math.inf, -math.inf, -math.inf)
        return Refined(lower, z, math.ceil(nodes - left / NODE))

    def branch(self, rows: Tensor, functions: Tensor, nodes: int) -> Decided | None:
        points, index, counts = rows.unique_consecutive(return_inverse=True, return_counts=True)
        firsts = counts.cumsum(0) - counts
        place = torch.arange(len(rows), device=rows.device) - firsts[index]
        padded = functions[firsts, None].repeat(1, int(counts.max()), 1)
        padded[index, place] = functions
        found = self[points].refined(padded, 0 * padded[..., 0], nodes, jointly=True)
        if not found.nodes:
            return None
        return Decided(found.lower[index, place] > 0, found.z[index, place], found.nodes)
