"""A further descent from trained members of a linear or ReLU set, which keeps the best iterate.

It runs the usual `Trainer` on larger batches, against a stronger attack, and at rates that are
shares of each layer's size. Each member descends on its own rows, as it would alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from hbounds.attacks.rivals import RivalAttack
from hbounds.best_in_class.member_risks import (
    VALUES_AT_ONCE,
    member_risks,
    values_per_row,
    worst_points,
)
from hbounds.evaluation.distribution import Distribution, slices
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.batches import Batch, Examples
from hbounds.training.block import Block, Gradients
from hbounds.training.objectives import PGD, Objective
from hbounds.training.optimizer import Optimizer, StackAdam, weight_sizes
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task, TaskOptions
from hbounds.training.trainer import Trainer

_CHECKED_PAIRS = 6000  # of a point and a label, on which iterates are compared
_LEAST_SIZE = 5  # of a layer, in units of training's default rate, so that one near 0 can move
_ONE_BLOCK = TaskOptions(block_values=2**62, closed_form_classes=0)


class Member(NamedTuple):
    """A model, as a stack of one, with the loss and the rows of which its risk is taken."""

    model: Any
    loss: Loss
    rows: Distribution


def best_member(candidates: list[Stack], loss: Loss, rows: Distribution) -> Member:
    """Of equals, the first."""
    if len(candidates) == 1:
        return Member(candidates[0], loss, rows)
    models = candidates[0].joined(*candidates[1:])
    risks = member_risks(models, [loss] * len(models), rows).nan_to_num(torch.inf)
    return Member(candidates[int(risks.argmin())], loss, rows)


@dataclass(frozen=True)
class Descent:
    """A member descends once at each of the `rates`. A subclass may descend on something else."""

    steps: int
    rates: tuple[float, ...]
    batch_size: int = 256
    checks: int = 2  # how often it looks at the risk, after the start
    dtype: str = "float32"

    def objective(self, rates: list[float]) -> Objective:
        """For a stack of runs at these rates."""
        return _AgainstRivals()

    def step(self, trainer: Trainer, losses: Sequence[Loss]) -> None:
        trainer.step()

    @torch.no_grad()
    def best_iterates(self, members: Sequence[Member]) -> list[Stack]:
        """For each member the best of its iterates, itself included, in float64."""
        found: dict[int, Stack] = {}
        for indices in self._stacks(members):
            best = self._of_one_stack([members[index] for index in indices])
            found.update(zip(indices, best, strict=True))
        return [found[index] for index in range(len(members))]

    def _stacks(self, members: Sequence[Member]) -> Iterator[list[int]]:
        """The indices of members whose batches are of one size, and that fit in memory together."""
        by_batch_size = defaultdict(list)
        for index, member in enumerate(members):
            by_batch_size[min(len(member.rows.x), self.batch_size)].append(index)
        for batch_size, indices in by_batch_size.items():
            values = (
                len(self.rates)
                * batch_size
                * max(values_per_row(members[i].loss, members[i].rows) for i in indices)
            )
            size = max(1, VALUES_AT_ONCE // values)
            yield from (indices[some] for some in slices(len(indices), size))

    def _of_one_stack(self, members: list[Member]) -> list[Stack]:
        runs = [member for member in members for _ in self.rates]
        task = self._task(runs, list(self.rates) * len(members))
        trainer = task.trainer()

        best = [member.model for member in members]
        least_risks = [math.inf] * len(members)
        for check in range(self.checks + 1):
            while trainer.done < check * self.steps // self.checks:
                self.step(trainer, task.losses)
            iterates = trainer.stack.exactly_inside()
            for run, risk in enumerate(self._checked_risks(iterates, runs)):
                index = run // len(self.rates)
                if risk < least_risks[index]:
                    least_risks[index] = risk
                    best[index] = iterates[run]
            if not any(least_risks) and all(loss.non_negative for loss in task.losses):
                break
        return best

    def _task(self, runs: list[Member], rates: list[float]) -> Task:
        rows = runs[0].rows
        return _AtRelativeRates(
            hypothesis=rows.hypothesis,
            learners=[
                Learner(run.loss, run.loss, 0, rate, run.model, run.rows.once(_examples))
                for run, rate in zip(runs, rates, strict=True)
            ],
            examples=rows.once(_examples),
            threat=rows.threat,
            settings=TrainingSettings(self.steps, batch_size=self.batch_size, dtype=self.dtype),
            objective=self.objective(rates),
            options=_ONE_BLOCK,
        )

    def _checked_risks(self, models: Stack, runs: list[Member]) -> list[float]:
        """Runs with the same rows are batched."""
        risks: dict[int, float] = {}
        for rows in dict.fromkeys(run.rows for run in runs):
            cells = [cell for cell, run in enumerate(runs) if run.rows is rows]
            losses = [runs[cell].loss for cell in cells]
            found = member_risks(models[cells], losses, rows.once(checked_rows))
            risks.update(zip(cells, found.tolist(), strict=True))
        return [risks[cell] for cell in range(len(runs))]


def checked_rows(rows: Distribution) -> Distribution:
    labels_per_point = max(1.0, int(rows.mass.count_nonzero()) / len(rows.x))
    return rows.at_most(math.ceil(_CHECKED_PAIRS / labels_per_point))


def attack_on(block: Block, batch: Batch) -> RivalAttack:
    assert batch.start is not None
    return RivalAttack(block.stack, block.threat, batch.x, batch.labels, batch.start)


class _AgainstRivals(Objective):
    """The loss, at the worst point that a `RivalAttack` finds."""

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        if block.adversary is None:
            return PGD.gradients(block, batch)
        x = worst_points(attack_on(block, batch), block.losses)
        return block.gradients(batch, [x], lambda scores: [block.loss_gradient(batch, scores[0])])


class _AtRelativeRates(Task):
    def stack_optimizer(self, stack: Stack) -> Optimizer:
        like = stack.parameters["weight"]
        least_sizes = like.new_tensor([_LEAST_SIZE * self.default_rate(one) for one in self.losses])
        rates = {
            name: like.new_tensor(self.rates) * size.maximum(least_sizes)
            for name, size in weight_sizes(stack, self.geometries).items()
        }
        return StackAdam(stack, rates, self.geometries)


def _examples(rows: Distribution) -> Examples:
    return Examples(rows.x, rows.mass)
