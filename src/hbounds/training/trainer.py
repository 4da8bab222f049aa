"""The training loop: every cell of a stack, whatever its loss, in one batched program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.adversary.threat import Threat
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Geometry
from hbounds.losses.base import Loss
from hbounds.training.batches import Sampler
from hbounds.training.block import blocks
from hbounds.training.objectives import PGD, Objective
from hbounds.training.optimizer import StackAdam
from hbounds.training.options import TrainingSettings
from hbounds.training.rates import score_scale

WARM_SHARE = 0.6  # of the steps, spent on the warm-start loss


@dataclass(frozen=True)
class Learner:
    """One model to train. Without a `rate` it gets its set's default."""

    loss: Loss
    warm_start: Loss
    seed: int
    rate: float | None = None


@dataclass(frozen=True)
class Task:
    """What a trainer is given. x [n, d] and p [n, c] are on the device to train on."""

    hypothesis: HypothesisSet
    learners: Sequence[Learner]
    x: Tensor
    p: Tensor
    threat: Threat
    settings: TrainingSettings
    objective: Objective = PGD

    def trainer(self) -> "Trainer":
        """The one that the set chooses."""
        return TRAINERS[self.hypothesis.trainer](self)


class Trainer:
    """It brings `stack` from fresh members to trained ones, in `steps` calls of `step`."""

    def __init__(self, task: Task) -> None:
        self.task, self.dtype = task, getattr(torch, task.settings.dtype)
        (rows, features), classes, learners = task.x.shape, task.p.shape[1], task.learners
        self.geometry, self.seeds = Geometry.of(task.x, classes), [one.seed for one in learners]
        zero_sum, members = [one.loss.zero_sum for one in learners], task.hypothesis.stack_class()
        fresh = members.fresh(
            task.hypothesis, task.threat.norm, self.geometry, self.seeds, zero_sum
        )
        self.stack = fresh.to(task.x.device, self.dtype)
        # A running mean of the iterates, whose risk shows progress without the steps' noise.
        self.averaged = self.stack.to(self.dtype)
        default = members.default_rate(task.hypothesis, features)
        self.rates = [one.rate or default * score_scale(one.loss, classes) for one in learners]
        self.steps, self.done = task.settings.steps_for(rows), 0

    def step(self) -> None:
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a checkpoint needs, by reference."""
        averaged = {f"averaged.{name}": p for name, p in self.averaged.parameters.items()}
        return averaged | {f"buffer.{name}": b for name, b in self.stack.buffers.items()}


class MinibatchTrainer(Trainer):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        x, p, threat = task.x.to(self.dtype), task.p.to(self.dtype), task.threat.to(self.dtype)
        rates, ball = torch.tensor(self.rates, dtype=self.dtype), BALLS[task.threat.norm]
        self.optimizer = StackAdam(self.stack, rates, self.geometry)
        self.sampler = Sampler(x, p, self.seeds, self.batch_size, ball(task.threat.gamma))
        self._warm_blocks, self._blocks = (
            list(blocks(self.stack, losses, self.sampler, threat, task.settings))
            for losses in zip(*((one.warm_start, one.loss) for one in task.learners), strict=True)
        )

    @property
    def batch_size(self) -> int | None:
        return self.task.settings.batch_size

    @torch.no_grad()
    def step(self) -> None:
        progress, drawn = self.done / self.steps, self.sampler.draw(self.done)
        gradients, *others = parts = [
            self.task.objective.gradients(block, drawn.for_cells(block.streams))
            for block in (self._warm_blocks if progress < WARM_SHARE else self._blocks)
        ]
        if others:
            gradients = {name: torch.cat([part[name] for part in parts]) for name in gradients}
        self.done += 1
        warm_up = min(1.0, self.done / (0.03 * self.steps))
        self.optimizer.step(gradients, self.done, warm_up * math.cos(math.pi / 2 * progress) ** 2)
        for name, mean in self.averaged.parameters.items():
            mean.lerp_(self.stack.parameters[name], min(1.0, 20 / self.steps))

    def state(self) -> dict[str, Tensor]:
        return self.optimizer.state() | super().state()


class FullBatchTrainer(MinibatchTrainer):
    """Every step sees every row, in order."""

    batch_size = None


TRAINERS: dict[str, type[Trainer]] = {"minibatch": MinibatchTrainer, "full_batch": FullBatchTrainer}
