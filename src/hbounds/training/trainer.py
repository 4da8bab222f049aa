"""The training loop: every cell of a stack, whatever its loss, in one batched program."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from hbounds.adversary.lattice import lattice_pgd, repays
from hbounds.adversary.pgd import pgd
from hbounds.adversary.supremum import has_closed_form
from hbounds.adversary.threat import Threat
from hbounds.experiment.sections import TrainingSettings
from hbounds.hypotheses.layers import AffineStack, LinearStack, apply
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Geometry, Stack, fresh_stack
from hbounds.losses.base import Loss, margin_ascent
from hbounds.training.batches import AVERAGED_LABELS, Batch, Sampler
from hbounds.training.mixing import StackAscent, by_loss, over_labels
from hbounds.training.optimizer import StackAdam

WARM_SHARE = 0.6  # of the steps, spent on the warm-start loss
_CPU_BLOCK = 2**19  # values in one tensor of an attack, so that a few of them stay in cache


@dataclass(frozen=True)
class Learner:
    """One model to train. Without a `rate` it gets its set's default."""

    loss: Loss
    warm_start: Loss
    seed: int
    rate: float | None = None


@dataclass(frozen=True)
class _Block:
    """Neighbouring cells that are attacked together; without an `ascent`, in closed form."""

    stack: Stack
    streams: Tensor
    losses: list[Loss]
    ascent: StackAscent | None


class Trainer:
    def __init__(
        self,
        hypothesis: HypothesisSet,
        learners: Sequence[Learner],
        x: Tensor,
        p: Tensor,
        threat: Threat,
        settings: TrainingSettings,
    ) -> None:
        """x [n, d] and p [n, c] are on the device to train on."""
        dtype, geometry = getattr(torch, settings.dtype), Geometry.of(x, p.shape[1])
        seeds, zero_sum = [one.seed for one in learners], [one.loss.zero_sum for one in learners]
        self.stack = fresh_stack(hypothesis, threat.norm, geometry, seeds, zero_sum)
        self.stack = self.stack.to(x.device, dtype)
        default = self.stack.default_rate(hypothesis, x.shape[1])
        self.rates = [one.rate or default * one.loss.scale for one in learners]
        self.optimizer = StackAdam(self.stack, torch.tensor(self.rates, dtype=dtype), geometry)
        self.attack_steps, self.threat = settings.attack_steps, threat.to(dtype)
        size = None if hypothesis.tabular else settings.batch_size
        self.sampler = Sampler(
            x.to(dtype), p.to(dtype), seeds, size, BALLS[threat.norm](threat.gamma)
        )
        self.half_precision = settings.half_precision and repays(
            self.stack, self.sampler.x, self.attack_steps
        )
        self.steps, self.done = settings.steps_for(len(x)), 0
        # A running mean of the iterates, whose risk shows progress without the steps' noise.
        self.averaged = self.stack.to(dtype)
        self._warm_blocks = list(self._cut([one.warm_start for one in learners]))
        self._blocks = list(self._cut([one.loss for one in learners]))

    @torch.no_grad()
    def step(self) -> None:
        progress, drawn = self.done / self.steps, self.sampler.draw(self.done)
        blocks = self._warm_blocks if progress < WARM_SHARE else self._blocks
        gradients, *others = parts = [self._gradients(block, drawn) for block in blocks]
        if others:
            gradients = {name: torch.cat([part[name] for part in parts]) for name in gradients}
        self.done += 1
        warm_up = min(1.0, self.done / (0.03 * self.steps))
        self.optimizer.step(gradients, self.done, warm_up * math.cos(math.pi / 2 * progress) ** 2)
        for name, mean in self.averaged.parameters.items():
            mean.lerp_(self.stack.parameters[name], min(1.0, 20 / self.steps))

    def state(self) -> dict[str, Tensor]:
        """Every tensor that a checkpoint needs, by reference."""
        averaged = {f"averaged.{name}": p for name, p in self.averaged.parameters.items()}
        return self.optimizer.state() | averaged

    def _gradients(self, block: _Block, drawn: Batch) -> dict[str, Tensor]:
        batch = drawn.for_cells(block.streams)
        x = self.threat.moved(batch.x, self._attack(block, batch)) if self.threat.gamma else batch.x
        weigh = by_loss if self.sampler.draws_labels else over_labels
        return block.stack.gradients(x, weigh(block.losses, batch.labels))

    def _attack(self, block: _Block, batch: Batch) -> Tensor:
        stack, ball, own = block.stack, self.threat.ball(batch.x), batch.labels
        if block.ascent:
            assert batch.start is not None
            ascent, reach = block.ascent.for_labels(own), self.threat.reach
            if self.half_precision and isinstance(stack, AffineStack):
                return lattice_pgd(
                    stack, batch.x, reach, ascent, ball, batch.start, self.attack_steps
                )
            return pgd(stack.probe(batch.x, reach), ascent, ball, batch.start, self.attack_steps)
        # The worst rival is the one that leads once each pair has had its own worst point.
        assert isinstance(stack, LinearStack)
        weight = stack.reached_weight(self.threat.reach)
        pairs = BALLS[ball.dual_order].size(weight[:, :, None] - weight[:, None])[..., 0]
        scores = stack.scores(batch.x).add_(apply(pairs, own), alpha=ball.radius)
        return ball.steepest(apply(weight.mT, margin_ascent(scores, own)))

    def _cut(self, losses: list[Loss]) -> Iterator[_Block]:
        x, classes = self.sampler.x, self.sampler.p.shape[1]
        labels = 1 if self.sampler.draws_labels else min(classes, AVERAGED_LABELS)
        widest = max(x.shape[1], self.stack.hypothesis.width(classes), classes * labels // 2)
        most = max(1, _CPU_BLOCK // (widest * (self.sampler.size or len(x))))
        # With many classes, the closed form's pairs cost more than the attack that they replace.
        plain = self.threat.gamma > 0 and self.threat.clip is None and classes <= 100
        exact = [plain and has_closed_form(type(self.stack), loss) for loss in losses]
        for is_exact, run in groupby(range(len(losses)), exact.__getitem__):
            cells = list(run)
            size = math.ceil(len(cells) / (1 if x.is_cuda else math.ceil(len(cells) / most)))
            for first in cells[::size]:
                part = slice(first, min(first + size, cells[-1] + 1))
                ascent = None if is_exact else StackAscent(losses[part], x)
                yield _Block(
                    self.stack.part(part), self.sampler.streams[part], losses[part], ascent
                )
