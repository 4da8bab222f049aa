"""A task to train on, and how the one loop (`trainer.py`) is set up for it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hbounds.attacks.threat import Threat
from hbounds.certificates.catalog import certifier_of
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.losses.base import Loss
from hbounds.training.adversaries import Adversary, ClosedFormAdversary, PgdAdversary
from hbounds.training.batches import AVERAGED_LABELS, Examples, Sampler, Stream
from hbounds.training.block import Block
from hbounds.training.mixing import runs_of
from hbounds.training.network import LiveNetwork, NetworkBlock, NetworkOptimizers
from hbounds.training.objectives import PGD, Objective, Pgd
from hbounds.training.optimizer import Optimizer, StackAdam, StackSgd
from hbounds.training.rates import score_scale
from hbounds.training.schedule import TrainingSchedule
from hbounds.training.settings import TrainingSettings
from hbounds.training.trainer import Trainer


@dataclass(frozen=True)
class TrainerKind:
    full_batch: bool = False  # every step sees every row, in order
    live_networks: bool = False  # each cell is a user's network, which takes its step alone


# By the name that a set declares as its `trainer`.
TRAINERS = {
    "minibatch": TrainerKind(),
    "full_batch": TrainerKind(full_batch=True),
    "network": TrainerKind(live_networks=True),
}


@dataclass(frozen=True)
class TaskOptions:
    sgd_rate: float = 0.05  # SGD's default peak rate: a usual one with momentum 0.9
    # On a CPU, one tensor of a block's attack has at most so many values, so that a few of them
    # stay in the cache.
    block_values: int = 2**19
    # The closed form looks at every pair of classes. Past so many, PGD costs less.
    closed_form_classes: int = 100


OPTIONS = TaskOptions()


@dataclass(frozen=True)
class Learner:
    """One model to train."""

    loss: Loss
    warm_start: Loss  # the loss of the first part of the schedule
    seed: int
    rate: float | None = None  # the peak rate, in place of the set's default
    start: Stack | None = None  # in place of a fresh member
    sample: Examples | None = None  # in place of the task's examples


@dataclass(frozen=True)
class Task:
    """Some learners to train as one stack, on the device that the examples are on.

    Where learners have samples of their own, the `examples` still size the batches and the steps.
    """

    hypothesis: HypothesisSet
    learners: Sequence[Learner]
    examples: Examples
    threat: Threat
    settings: TrainingSettings
    objective: Objective = PGD
    options: TaskOptions = OPTIONS

    @property
    def losses(self) -> list[Loss]:
        return [learner.loss for learner in self.learners]

    @cached_property
    def rates(self) -> list[float]:
        """Each learner's peak rate."""
        return [learner.rate or self.default_rate(learner.loss) for learner in self.learners]

    @property
    def minimizes_risk(self) -> bool:
        """Whether the objective is a loss's risk on the examples alone, attacked or clean."""
        if self.settings.weight_decay or self.settings.augment:
            return False
        return isinstance(self.objective, Pgd) or not self.threat.gamma

    def trainer(self) -> Trainer:
        """A trainer at its first step, of the kind that the set declares."""
        sampler = self._sampler()
        stack = self._initial_stack().to(sampler.device, sampler.dtype)
        self._copy_starts_into(stack)

        networks = self._live_networks(stack) if self._kind.live_networks else []
        warm_starts = [learner.warm_start for learner in self.learners]
        # Only a user's network or loss can be to blame for a NaN.
        certified = all(loss.minimum_source == "certified" for loss in self.losses)
        return Trainer(
            stack=stack,
            batches=sampler,
            objective=self.objective,
            blocks=self._blocks(stack, self.losses, sampler, networks),
            warm_start_blocks=self._blocks(stack, warm_starts, sampler, networks),
            optimizer=NetworkOptimizers(networks) if networks else self.stack_optimizer(stack),
            schedule=TrainingSchedule(self.settings.steps_for(len(self.examples.stored))),
            watches_for_nan=not (stack.affine and certified),
        )

    @property
    def _kind(self) -> TrainerKind:
        return TRAINERS[self.hypothesis.trainer]

    @property
    def _features(self) -> int:
        return self.examples.stored.shape[1]

    @property
    def _classes(self) -> int:
        return self.examples.mass.shape[1]

    @property
    def _streams(self) -> list[Stream]:
        return [Stream(one.seed, one.sample or self.examples) for one in self.learners]

    @cached_property
    def geometries(self) -> list[Geometry]:
        """That of each learner's examples."""
        samples = [stream.examples for stream in self._streams]
        by_sample = {
            sample: Geometry.of(sample.stored, self._classes, sample.divisor, sample.image)
            for sample in set(samples)
        }
        return [by_sample[sample] for sample in samples]

    def default_rate(self, loss: Loss) -> float:
        """The peak rate of a learner that names none."""
        if self.settings.optimizer == "sgd":
            return self.options.sgd_rate
        rate = self.hypothesis.stack_class().default_rate(self.hypothesis, self.geometries[0])
        return rate * score_scale(loss, self._classes)

    def _sampler(self) -> Sampler:
        radius = self.threat.gamma if self.objective.adversarial else 0.0
        return Sampler(
            examples=self.examples,
            streams=self._streams,
            size=None if self._kind.full_batch else self.settings.batch_size,
            ball=BALLS[self.threat.norm](radius),
            settings=self.settings,
        )

    def _initial_stack(self) -> Stack:
        """A fresh member for each learner."""
        fresh = self.hypothesis.stack_class().fresh
        members = [
            fresh(self.hypothesis, self.threat.norm, geometry, [one.seed], [one.loss.zero_sum])
            for one, geometry in zip(self.learners, self.geometries, strict=True)
        ]
        return members[0].joined(*members[1:])

    def _copy_starts_into(self, stack: Stack) -> None:
        for member, learner in zip(stack, self.learners, strict=True):
            if learner.start is not None:
                for name, parameter in learner.start.parameters.items():
                    member.parameters[name].copy_(parameter)

    def _live_networks(self, stack: Stack) -> list[LiveNetwork]:
        return [
            LiveNetwork(member, self._features, learner.seed, rate, self.settings)
            for member, learner, rate in zip(stack, self.learners, self.rates, strict=True)
        ]

    def stack_optimizer(self, stack: Stack) -> Optimizer:
        settings = self.settings
        if settings.optimizer == "sgd":
            return StackSgd(stack, self.rates, settings.momentum, settings.weight_decay)
        return StackAdam(stack, self.rates, self.geometries, settings.weight_decay)

    def _blocks(
        self, stack: Stack, losses: list[Loss], sampler: Sampler, networks: list[LiveNetwork]
    ) -> list[Block]:
        """The cells in order, cut into blocks that each have one kind of adversary."""
        threat = self.threat.to(sampler.dtype)
        adversary_classes = [self._adversary_class(stack, loss) for loss in losses]
        most_cells = 1 if networks else self._most_cells_in_block(sampler)
        blocks: list[Block] = []
        for adversary_class, run in runs_of(adversary_classes):
            for cells in _even_parts(run, most_cells):
                adversary: Adversary | None = None
                if sampler.ball.radius:
                    adversary = adversary_class.of(
                        stack[cells], self._features, losses[cells], self.settings
                    )
                block = Block(
                    stack=stack[cells],
                    losses=losses[cells],
                    streams=sampler.stream_of_cell[cells],
                    threat=threat,
                    adversary=adversary,
                    one_hot=sampler.draws_labels,
                )
                if networks:
                    block = NetworkBlock(**vars(block), live=networks[cells.start])
                blocks.append(block)
        return blocks

    def _adversary_class(self, stack: Stack, loss: Loss) -> type[PgdAdversary]:
        plain_ball = self.threat.gamma > 0 and self.threat.clip is None
        if plain_ball and self._classes <= self.options.closed_form_classes:
            certifier = certifier_of(stack)
            if certifier and certifier.has_closed_form(loss):
                return ClosedFormAdversary
        return PgdAdversary

    def _most_cells_in_block(self, sampler: Sampler) -> int:
        if sampler.device.type == "cuda":
            return len(self.learners)
        labels = 1 if sampler.draws_labels else min(self._classes, AVERAGED_LABELS)
        units = self.hypothesis.width(self._classes)
        values_per_row = max(self._features, units, self._classes * labels // 2)
        return max(1, self.options.block_values // (values_per_row * sampler.size))


def _even_parts(cells: slice, most: int) -> Iterator[slice]:
    """As few slices of at `most` so many cells as cover these, and of about equal length."""
    count = cells.stop - cells.start
    length = math.ceil(count / math.ceil(count / most))
    for first in range(cells.start, cells.stop, length):
        yield slice(first, min(first + length, cells.stop))


def without_autograd(hypothesis: HypothesisSet, losses: Iterable[Loss]) -> bool:
    """Whether every gradient is worked by hand, so that a job can run in inference mode.

    That mode halves the cost of a call on small tensors.
    """
    return hypothesis.stack_class().affine and all(loss.hand_derived for loss in losses)
