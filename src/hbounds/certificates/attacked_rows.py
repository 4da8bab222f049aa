"""The rows that an evaluation examines, and what it may spend on attacks and on certificates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from hbounds.attacks.stack_attack import StackAttack
from hbounds.attacks.threat import Threat
from hbounds.certificates.catalog import certifier_of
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
    """Row i is the point `x[i]` under the model `cell[i]`."""

    models: Stack
    budgets: Sequence[Budget]  # one for each model
    threat: Threat
    x: Tensor  # [rows, d]
    cell: Tensor  # in order, [rows]
    steps: int  # of each run of gradient ascent
    restarts: int = 1
    queries: int = 0  # of the search without gradients
    precise: bool = True  # as in `StackAttack`
    covered: bool = True  # if not, the set's certifier has an obstacle, and is not used

    def __getitem__(self, rows: Any) -> Self:
        """Some of the rows, in order and at least one, with the models that they span."""
        cell = self.cell[rows]
        first = int(cell[0])
        spanned = slice(first, int(cell[-1]) + 1)
        return replace(
            self,
            models=self.models[spanned],
            budgets=self.budgets[spanned],
            x=self.x[rows],
            cell=cell - first,
        )

    def rows_by_model(self) -> Iterator[slice]:
        """The rows of each model that has any."""
        first = 0
        for count in self.cell.bincount().tolist():
            if count:
                yield slice(first, first + count)
            first += count

    @cached_property
    def search(self) -> StackAttack:
        """The attack itself, on these rows."""
        generators = [budget.generator for budget in self.budgets]
        return StackAttack(self.models, generators, self.threat, self.x, self.cell, self.precise)

    @property
    def certifier_class(self) -> type[Certifier] | None:
        return certifier_of(self.models) if self.covered else None

    def certifier(self) -> Certifier:
        """Around these rows, which must all be of one model."""
        (model,) = self.models
        assert self.certifier_class is not None
        return self.certifier_class.of(model, self.x, self.threat)
