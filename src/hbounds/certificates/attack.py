"""The evaluation attack on a stack, over rows that each pair a model with a point and a goal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from hbounds.attacks.pgd import Goal, Worst, adaptive_pgd
from hbounds.attacks.random_search import random_search
from hbounds.attacks.threat import Threat
from hbounds.certificates.catalog import certifier_of
from hbounds.certificates.interface import Certifier
from hbounds.hypotheses.stack import Stack, points_fastest


@dataclass
class Budget:
    """One model's random numbers, and what it may still spend: branches, and programs of nodes.

    `loss_nodes` is for the surrogate, and is each certified point's share.
    """

    generator: torch.Generator
    branches: int = 0
    programs: int = 0
    nodes: int = 1
    loss_nodes: float = 0.0


@dataclass(frozen=True)
class Attack:
    """Row i is the point `x[i]` under the model `cell[i]`; a model's rows are neighbours.

    It climbs in float32, for speed; what it finds is projected and scored again in float64.
    """

    models: Stack
    budgets: Sequence[Budget]
    threat: Threat
    x: Tensor
    cell: Tensor
    steps: int
    restarts: int = 1
    queries: int = 0  # of the attack that needs no gradient
    precise: bool = True  # otherwise it scores in float32 too, and the caller confirms the result
    covered: bool = True  # otherwise the set's certifier has an obstacle

    def __getitem__(self, rows: Any) -> "Attack":
        """Some rows, in order, and at least one."""
        cell = self.cell[rows]
        cells = slice(int(cell[0]), int(cell[-1]) + 1)
        models, budgets = self.models[cells], self.budgets[cells]
        return replace(self, models=models, budgets=budgets, x=self.x[rows], cell=cell - cell[0])

    def by_model(self) -> Iterator[tuple[slice, "Attack"]]:
        for first, end in pairwise(self._starts.tolist()):
            if first < end:
                yield slice(first, end), self[first:end]

    @property
    def kind(self) -> type[Certifier] | None:
        return certifier_of(self.models) if self.covered else None

    def certifier(self) -> Certifier:
        """Of its only model."""
        (model,) = self.models
        assert self.kind
        return self.kind.of(model, self.x, self.threat)

    @cached_property
    def _starts(self) -> Tensor:
        cells = torch.arange(len(self.models) + 1, device=self.cell.device)
        return torch.searchsorted(self.cell.contiguous(), cells)

    @cached_property
    def _even(self) -> bool:
        return len(self._starts.diff().unique()) == 1

    @cached_property
    def _lean(self) -> Stack:
        return self.models.to(torch.float32)

    def _stacked(self, rows: Tensor) -> Tensor:
        """[rows, k] -> [cells, most, k]. A model with fewer rows is filled up with others'."""
        if self._even:
            return rows.unflatten(0, (len(self.models), -1))
        places = torch.arange(int(self._starts.diff().max()), device=rows.device)
        return rows[(self._starts[:-1, None] + places) % len(rows)]

    def _in_rows(self, stacked: Tensor) -> Tensor:
        if self._even:
            return stacked.flatten(0, 1).contiguous()
        rows = torch.arange(len(self.cell), device=self.cell.device)
        return stacked[self.cell, rows - self._starts[self.cell]]

    def scores(self, z: Tensor) -> Tensor:
        moved = self._stacked(self.threat.moved(self.x, z))
        scores = self.models.scores(moved) if self.precise else self._lean.scores(moved.float())
        return self._in_rows(scores).to(self.x)

    def blind(self, key: Tensor, goal: Goal, queries: int) -> Worst:
        """As `climb`, but without gradients, and of its only model."""
        x, lean_key, threat = self.x.float(), key.float(), self.threat.to(torch.float32)
        (budget,) = self.budgets

        def value(z: Tensor) -> Tensor:
            return goal.value(self._lean.scores(threat.moved(x, z)[None])[0], lean_key)

        found = random_search(value, threat.ball(x), x, queries, budget.generator)
        return self.judge(key, goal, found.z.double())

    def climb(self, key: Tensor, goal: Goal, start: Tensor | None = None) -> Worst:
        """From `start`, or else a random point. The `key` is [rows, c]."""
        x, lean_key = (points_fastest(self._stacked(t.float())) for t in (self.x, key))
        threat = self.threat.to(torch.float32)
        ball = threat.ball(x)
        if start is None:
            drawn = [
                torch.rand(x.shape[-1], count, generator=budget.generator, device=x.device).T
                for budget, count in zip(self.budgets, self._starts.diff().tolist(), strict=True)
            ]
            start = ball.spread(torch.cat(drawn))
        probe, z = self._lean.probe(x, threat.radii), points_fastest(self._stacked(start.float()))
        worst = adaptive_pgd(probe, goal, lean_key, ball, z, self.steps)
        return self.judge(key, goal, self._in_rows(worst.z).double())

    def judge(self, key: Tensor, goal: Goal, z: Tensor) -> Worst:
        """The value that z, once inside the ball, really attains."""
        z = self.threat.ball(self.x).project_(z.clone())
        return Worst(z, goal.value(self.scores(z), key))
