"""The rows that an evaluation examines, and what it may spend on attacks and on certificates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.attacks.stack_attack import StackAttack
from hbounds.attacks.threat import Threat
from hbounds.certificates.interface import Certifier
from hbounds.hypotheses.stack import Stack


@dataclass
class Budget:
    """One model's random numbers, and what its certificates may still spend."""

    generator: torch.Generator
    branches: int = 0  # nodes, to prove margins; those that are spent are taken off
    milp_programs: int = 0  # mixed-integer programs; likewise
    milp_nodes: int = 1  # within each of those programs
    loss_nodes: float = 0.0  # to narrow a loss's supremum, for each point that is certified


@dataclass(frozen=True)
class AttackedRows:
    """Row i is the point `points[point[i]]` under the model `cell[i]`."""

    models: Stack
    budgets: Sequence[Budget]  # one for each model
    certifiers: Sequence[Certifier]  # one for each model, around the points; or none at all
    threat: Threat
    points: Tensor  # [n, d]
    point: Tensor  # [rows]
    cell: Tensor  # in order, [rows]
    steps: int  # of each run of gradient ascent
    restarts: int = 1
    queries: int = 0  # of the search without gradients
    precise: bool = True  # as in `StackAttack`

    def __getitem__(self, rows: Any) -> Self:
        """Some of the rows, in order and at least one, with the models that they span."""
        cell = self.cell[rows]
        first = int(cell[0])
        spanned = slice(first, int(cell[-1]) + 1)
        return replace(
            self,
            models=self.models[spanned],
            budgets=self.budgets[spanned],
            certifiers=self.certifiers[spanned],
            point=self.point[rows],
            cell=cell - first,
        )

    def with_rows(self, point: Tensor, cell: Tensor) -> Self:
        """Other rows, at least one, with the models that they span."""
        return replace(self, point=point, cell=cell)[:]

    def rows_by_model(self) -> Iterator[slice]:
        """The rows of each model that has any."""
        first = 0
        for count in self.cell.bincount().tolist():
            if count:
                yield slice(first, first + count)
            first += count

    @cached_property
    def x(self) -> Tensor:
        """[rows, d]."""
        return self.points[self.point]

    @cached_property
    def search(self) -> StackAttack:
        """The attack itself, on these rows."""
        generators = [budget.generator for budget in self.budgets]
        return StackAttack(self.models, generators, self.threat, self.x, self.cell, self.precise)

    @property
    def certifier_class(self) -> type[Certifier] | None:
        return type(self.certifiers[0]) if self.certifiers else None

    def certifier(self) -> Certifier:
        """Around these rows, which must all be of one model."""
        (around_points,) = self.certifiers
        return around_points[self.point]
