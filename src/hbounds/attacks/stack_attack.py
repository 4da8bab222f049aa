"""The attack that evaluates a stack of models, all at once.

It works on rows, each of which pairs one model with one point. A row also has a `key` [c] that
tells its `Goal` what to maximize, such as a one-hot label. The search runs in float32, for speed.
What it finds is projected into the ball and scored again in float64, so its value is attained.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hbounds.attacks.pgd import Goal, Worst, adaptive_pgd
from hbounds.attacks.random_search import random_search
from hbounds.attacks.threat import Threat
from hbounds.hypotheses.stack import Stack, points_fastest


@dataclass(frozen=True)
class StackAttack:
    """Row i is the point `x[i]` under the model `cell[i]`."""

    models: Stack
    generators: Sequence[torch.Generator]  # one for each model, so that stacking changes nothing
    threat: Threat
    x: Tensor  # [rows, d]
    cell: Tensor  # in order, [rows]
    precise: bool = True  # if not, it scores in float32 too, and the caller confirms the result

    def scores(self, z: Tensor) -> Tensor:
        """At one perturbation of each row, [rows, d] -> [rows, c]."""
        moved = self._by_model(self.threat.moved(self.x, z))
        if self.precise:
            scores = self.models.scores(moved)
        else:
            scores = self._float32_models.scores(moved.float())
        return self._by_row(scores).to(self.x)

    def try_point(self, key: Tensor, goal: Goal, z: Tensor) -> Worst:
        """The point of the ball that is nearest to z, and the goal's value there."""
        z = self.threat.ball(self.x).project(z)
        return Worst(z, goal.value(self.scores(z), key))

    def climb(self, key: Tensor, goal: Goal, steps: int, start: Tensor | None = None) -> Worst:
        """By projected gradient ascent from `start` [rows, d], or else from a random point."""

        def for_search(rows: Tensor) -> Tensor:
            return points_fastest(self._by_model(rows.float()))

        x = for_search(self.x)
        threat = self.threat.to(torch.float32)
        ball = threat.ball(x)
        if start is None:
            start = ball.random_start(self._uniform_numbers())
        perturbed_scores = self._float32_models.perturbed_scores(x, threat.radii)
        found = adaptive_pgd(
            perturbed_scores, goal, for_search(key), ball, for_search(start), steps
        )
        return self.try_point(key, goal, self._by_row(found.z).double())

    def search_without_gradients(self, key: Tensor, goal: Goal, queries: int) -> Worst:
        """By a random search. The stack must hold only one model."""
        (generator,) = self.generators
        x = self.x.float()
        threat = self.threat.to(torch.float32)

        def value(z: Tensor) -> Tensor:
            scores = self._float32_models.scores(threat.moved(x, z)[None])[0]
            return goal.value(scores, key.float())

        found = random_search(value, threat.ball(x), x, queries, generator)
        return self.try_point(key, goal, found.z.double())

    @cached_property
    def _float32_models(self) -> Stack:
        return self.models.to(torch.float32)

    @cached_property
    def _row_counts(self) -> Tensor:
        """Of each model, [cells]."""
        return self.cell.bincount(minlength=len(self.models))

    @cached_property
    def _first_rows(self) -> Tensor:
        return self._row_counts.cumsum(0) - self._row_counts

    def _uniform_numbers(self) -> Tensor:
        """On [0, 1), each row's from its own model's generator: [rows, d]."""
        features = self.x.shape[1]
        drawn = [
            torch.rand(features, count, generator=generator, device=self.x.device).T
            for generator, count in zip(self.generators, self._row_counts.tolist(), strict=True)
        ]
        return torch.cat(drawn)

    def _by_model(self, rows: Tensor) -> Tensor:
        """[rows, k] -> [cells, most rows, k]. A model with fewer is filled up with others' rows."""
        places = torch.arange(int(self._row_counts.max()), device=rows.device)
        return rows[(self._first_rows[:, None] + places) % len(rows)]

    def _by_row(self, stacked: Tensor) -> Tensor:
        """The inverse of `_by_model`."""
        rows = torch.arange(len(self.cell), device=self.cell.device)
        return stacked[self.cell, rows - self._first_rows[self.cell]]
