"""The training loop: every cell of a stack, whatever its loss, in one batched program."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.losses.base import Loss
from hbounds.training.batches import Batch, Examples, Sampler
from hbounds.training.block import Block, blocks
from hbounds.training.network import LiveNetwork
from hbounds.training.objectives import PGD, Objective
from hbounds.training.optimizer import OPTIMIZERS
from hbounds.training.rates import score_scale
from hbounds.training.settings import TrainingSettings

WARM_SHARE = 0.6  # of the steps, spent on the warm-start loss
_SGD_RATE = 0.05


@dataclass(frozen=True)
class Learner:
    """One model to train. Without a `rate` it gets its set's default."""

    loss: Loss
    warm_start: Loss
    seed: int
    rate: float | None = None
    start: Stack | None = None  # in place of a fresh member
    sample: Examples | None = None  # in place of the task's examples


@dataclass(frozen=True)
class Task:
    """What a trainer is given. The examples are on the device to train on.

    Where learners have samples of their own, the `examples` still size the batches and steps.
    """

    hypothesis: HypothesisSet
    learners: Sequence[Learner]
    examples: Examples
    threat: Threat
    settings: TrainingSettings
    objective: Objective = PGD

    def trainer(self) -> "Trainer":
        """The one that the set chooses."""
        return TRAINERS[self.hypothesis.trainer](self)


class Trainer:
    """It brings `stack` from fresh members to trained ones, in `steps` calls of `step`."""

    cells_in_block: ClassVar[int | None] = None

    def __init__(self, task: Task) -> None:
        self.task, settings, examples = task, task.settings, task.examples
        (rows, features), classes = examples.stored.shape, examples.mass.shape[1]
        seeds, losses = [one.seed for one in task.learners], [one.loss for one in task.learners]
        ball = BALLS[task.threat.norm](task.threat.gamma * task.objective.adversarial)
        streams = [(one.seed, one.sample or examples) for one in task.learners]
        self.sampler = Sampler(examples, streams, self.batch_size, ball, settings)
        self.dtype, members = self.sampler.dtype, task.hypothesis.stack_class()
        own = {sample for _, sample in streams}
        shapes = {e: Geometry.of(e.stored, classes, e.divisor, e.image) for e in own}
        self.geometries = [shapes[sample] for _, sample in streams]
        fresh, *others = (
            members.fresh(task.hypothesis, task.threat.norm, shape, [seed], [loss.zero_sum])
            for shape, seed, loss in zip(self.geometries, seeds, losses, strict=True)
        )
        self.stack = fresh.joined(*others).to(self.sampler.device, self.dtype)
        for model, start in zip(self.stack, (one.start for one in task.learners), strict=True):
            for name, parameter in start.parameters.items() if start else ():
                model.parameters[name].copy_(parameter)
        # A running mean of the iterates, whose risk shows progress without the steps' noise.
        self.averaged = self.stack.to(self.dtype)
        default = members.default_rate(task.hypothesis, features)
        usual = [default * score_scale(loss, classes) for loss in losses]
        usual = [_SGD_RATE] * len(losses) if settings.optimizer == "sgd" else usual
        self.rates = [one.rate or rate for one, rate in zip(task.learners, usual, strict=True)]
        self.steps, self.done = settings.steps_for(rows), 0
        # For each cell: whether a slope was NaN although its weights were of an ordinary size.
        self.nan_slope = torch.zeros(len(seeds), dtype=torch.bool, device=self.sampler.device)
        self._trusted = fresh.affine and all(loss.minimum_source == "certified" for loss in losses)
        shared = self.sampler, task.threat.to(self.dtype), self.cells_in_block
        warm_starts = [one.warm_start for one in task.learners]
        self._warm_blocks = [*blocks(self.stack, warm_starts, *shared)]
        self._blocks = [*blocks(self.stack, losses, *shared)]

    @property
    def batch_size(self) -> int | None:
        return self.task.settings.batch_size

    @torch.no_grad()
    def step(self) -> None:
        progress = self.done / self.steps
        drawn = replace(self.sampler.draw(self.done), progress=progress)
        self.done += 1
        share = min(1.0, self.done / (0.03 * self.steps)) * math.cos(math.pi / 2 * progress) ** 2
        self._update(self._warm_blocks if progress < WARM_SHARE else self._blocks, drawn, share)
        means, now = (stack.tensors().values() for stack in (self.averaged, self.stack))
        for mean, value in zip(means, now, strict=True):
            if mean.is_floating_point():
                mean.lerp_(value, min(1.0, 20 / self.steps))

    def finished(self) -> Stack:
        while self.done < self.steps:
            self.step()
        return self.stack.exactly_inside()

    def _update(self, parts: list[Block], drawn: Batch, share: float) -> None:
        """One step of every cell, at this `share` of its peak rate."""
        raise NotImplementedError

    def _watch(self, cells: slice, gradients: dict[str, Tensor]) -> None:
        """Divergence makes the weights or the slopes huge before anything becomes NaN."""
        if gradients and not self._trusted:
            slope = torch.cat([g.reshape(len(g), -1) for g in gradients.values()], 1)
            sizes = [self.stack.parameters[n][cells].reshape(len(slope), -1) for n in gradients]
            ordinary = (torch.cat(sizes, 1).abs().amax(1) < 100) & ~(slope.abs() > 1e6).any(1)
            self.nan_slope[cells] |= slope.sum(1).isnan() & ordinary

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a checkpoint needs, by reference."""
        stacks = {"parameter": self.stack, "averaged": self.averaged}
        named = {f"{kind}.{n}": t for kind, s in stacks.items() for n, t in s.tensors().items()}
        return named | {"nan_slope": self.nan_slope}


class MinibatchTrainer(Trainer):
    """All cells take their step in one batched program."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        rates = torch.tensor(self.rates, dtype=self.dtype, device=self.sampler.device)
        optimizer = OPTIMIZERS[task.settings.optimizer]
        self.optimizer = optimizer(self.stack, rates, self.geometries, task.settings)

    def _update(self, parts: list[Block], drawn: Batch, share: float) -> None:
        gradients, *others = found = [
            self.task.objective.gradients(block, drawn.for_cells(block.streams)) for block in parts
        ]
        if others:
            gradients = {name: torch.cat([part[name] for part in found]) for name in gradients}
        self._watch(slice(None), gradients)
        self.optimizer.step(gradients, drawn.x.shape[1], self.done, share)

    def state(self) -> dict[str, Tensor]:
        return super().state() | self.optimizer.state()


class FullBatchTrainer(MinibatchTrainer):
    """Every step sees every row, in order."""

    batch_size = None


class NetworkTrainer(Trainer):
    """A user's networks, one after another: attacked in eval mode, and updated in train mode."""

    cells_in_block = 1

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        features = task.examples.stored.shape[1]
        self.networks = [
            LiveNetwork(self.stack[cell], features, one.seed, self.rates[cell], task.settings)
            for cell, one in enumerate(task.learners)
        ]

    def _update(self, parts: list[Block], drawn: Batch, share: float) -> None:
        for cell, (block, live) in enumerate(zip(parts, self.networks, strict=True)):
            live.reseed(self.done)
            block = replace(block, differentiate=live.gradients)
            batch = drawn.for_cells(block.streams).in_rows()
            with live.precision():
                gradients = self.task.objective.gradients(block, batch)
            self._watch(slice(cell, cell + 1), gradients)
            live.update(gradients, batch, share)

    def state(self) -> dict[str, Tensor]:
        own = enumerate(live.state() for live in self.networks)
        return super().state() | {f"{i}.{n}": t for i, state in own for n, t in state.items()}


TRAINERS: dict[str, type[Trainer]] = {
    "minibatch": MinibatchTrainer,
    "full_batch": FullBatchTrainer,
    "network": NetworkTrainer,
}


def without_autograd(hypothesis: HypothesisSet, losses: Iterable[Loss]) -> bool:
    """Whether all slopes are worked by hand. Inference mode then halves a small call's cost."""
    return hypothesis.stack_class().affine and all(loss.hand_derived for loss in losses)
