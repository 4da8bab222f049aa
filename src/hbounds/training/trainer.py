"""The one training loop.

A step draws a batch, takes the objective's gradients in each block of cells, and hands them to the
optimizer at the schedule's rate. All else is plugged in: `task.py` assembles it to train a
sweep's cells, and `best_in_class/adversarial_descent.py` to search among a set's members.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.hypotheses.stack import Stack
from hbounds.training.batches import Batches
from hbounds.training.block import Block, Differentiable, Gradients
from hbounds.training.optimizer import Optimizer, flattened, prefixed
from hbounds.training.schedule import TrainingSchedule


@dataclass(frozen=True)
class TrainerOptions:
    # The running mean of the iterates spans about one in so many of the steps. By trial.
    averaging_spans: int = 20
    # Divergence makes the weights or the gradients huge before anything is NaN. A NaN that comes
    # while both are below these sizes is therefore the fault of a loss or a network. By trial.
    ordinary_weight: float = 100.0
    ordinary_gradient: float = 1e6


OPTIONS = TrainerOptions()


class Trainer:
    """It trains `stack` in place, in `steps` calls of `step`.

    The `blocks` cover the stack's cells in order. So do the `warm_start_blocks`, which take their
    place, with other losses, in the first part of the schedule.
    """

    def __init__(
        self,
        stack: Stack,
        batches: Batches,
        objective: Differentiable,
        blocks: Sequence[Block],
        optimizer: Optimizer,
        schedule: TrainingSchedule,
        warm_start_blocks: Sequence[Block] | None = None,
        watches_for_nan: bool = False,
        options: TrainerOptions = OPTIONS,
    ) -> None:
        self.stack = stack
        self.batches = batches
        self.objective = objective
        self.blocks = blocks
        self.warm_start_blocks = warm_start_blocks or blocks
        self.optimizer = optimizer
        self.schedule = schedule
        self.watches_for_nan = watches_for_nan
        self.options = options

        like = next(iter(stack.parameters.values()))
        self.dtype = like.dtype
        self.done = 0
        # A running mean of the iterates, whose risk shows progress without the steps' noise.
        self.averaged = stack.to(self.dtype)
        # For each cell, whether a gradient was NaN although nothing had diverged.
        self.had_nan_gradient = torch.zeros(len(stack), dtype=torch.bool, device=like.device)

    @property
    def steps(self) -> int:
        return self.schedule.steps

    @torch.no_grad()
    def step(self) -> None:
        """One update of every cell."""
        iteration = self.schedule.at(self.done)
        batch = self.batches.draw(iteration)
        blocks = self.warm_start_blocks if iteration.warm_start else self.blocks
        gradients = [block.objective_gradients(self.objective, batch) for block in blocks]
        if self.watches_for_nan:
            self._watch_for_nan(blocks, gradients)
        self.optimizer.step(gradients, rows=batch.x.shape[1], iteration=iteration)
        self._update_average()
        self.done += 1

    def advance_to(self, done: int) -> None:
        """Take steps until so many are done."""
        while self.done < done:
            self.step()

    def finished(self) -> Stack:
        """Take the remaining steps, and return the models in float64 and exactly in their set."""
        self.advance_to(self.steps)
        return self.stack.exactly_inside()

    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint must hold, by reference and under their stored names."""
        return {
            **prefixed("parameter", self.stack.tensors()),
            **prefixed("averaged", self.averaged.tensors()),
            "nan_slope": self.had_nan_gradient,
            **self.optimizer.state(),
        }

    def _update_average(self) -> None:
        weight = min(1.0, self.options.averaging_spans / self.steps)
        current = self.stack.tensors()
        for name, mean in self.averaged.tensors().items():
            if mean.is_floating_point():
                mean.lerp_(current[name], weight)

    def _watch_for_nan(self, blocks: Sequence[Block], by_block: Sequence[Gradients]) -> None:
        flags_by_block = self.had_nan_gradient.split([len(block.stack) for block in blocks])
        for block, gradients, flags in zip(blocks, by_block, flags_by_block, strict=True):
            if not gradients:  # a network whose parameters are all frozen
                continue
            gradient = flattened(gradients)
            weights = flattened({name: block.stack.parameters[name] for name in gradients})
            ordinary_weights = weights.abs().amax(1) < self.options.ordinary_weight
            huge_gradient = (gradient.abs() > self.options.ordinary_gradient).any(1)
            flags |= gradient.sum(1).isnan() & ordinary_weights & ~huge_gradient
