"""The training loop: every cell of a stack, whatever its loss, in one batched program."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from hbounds.adversary.pgd import pgd
from hbounds.adversary.supremum import has_closed_form
from hbounds.adversary.threat import Threat
from hbounds.experiment.sections import TrainingSettings
from hbounds.hypotheses.layers import LinearStack, apply
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Geometry, Stack, fresh_stack
from hbounds.losses.base import Loss, margin_ascent
from hbounds.training.batches import AVERAGED_LABELS, Batch, Sampler
from hbounds.training.mixing import by_loss, over_labels
from hbounds.training.optimizer import StackAdam

WARM_SHARE = 0.6  # of the steps, spent on the warm-start loss
_CPU_BLOCK = 2**18  # values in one tensor of an attack, so that a few of them stay in cache


@dataclass(frozen=True)
class Learner:
    """One model to train. Without a `rate` it gets its set's default."""

    loss: Loss
    warm_start: Loss
    seed: int
    rate: float | None = None


@dataclass(frozen=True)
class _Block:
    """Neighbouring cells that are attacked together."""

    cells: slice
    exact: bool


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
        dtype = getattr(torch, settings.dtype)
        geometry = Geometry.of(x, p.shape[1])
        seeds = [learner.seed for learner in learners]
        zero_sum = [learner.loss.zero_sum for learner in learners]
        self.stack = fresh_stack(hypothesis, threat.norm, geometry, seeds, zero_sum).to(
            x.device, dtype
        )
        default = self.stack.default_rate(hypothesis, x.shape[1])
        self.rates = [learner.rate or default * learner.loss.scale for learner in learners]
        self.optimizer = StackAdam(self.stack, torch.tensor(self.rates, dtype=dtype), geometry)
        self.learners, self.settings, self.threat = learners, settings, threat.to(dtype)
        size = None if hypothesis.tabular else settings.batch_size
        self.sampler = Sampler(
            x.to(dtype), p.to(dtype), seeds, size, BALLS[threat.norm](threat.gamma)
        )
        self.steps, self.done = settings.steps_for(len(x)), 0
        self.blocks = self._blocks()
        self.block_stacks = [self.stack.part(block.cells) for block in self.blocks]

    def step(self) -> None:
        progress = self.done / self.steps
        losses = [one.warm_start if progress < WARM_SHARE else one.loss for one in self.learners]
        with torch.no_grad():
            gradients = self._gradients(losses)
            self.done += 1
            warm_up = min(1.0, self.done / (0.03 * self.steps))
            self.optimizer.step(
                gradients, self.done, warm_up * math.cos(math.pi / 2 * progress) ** 2
            )

    def _gradients(self, losses: Sequence[Loss]) -> dict[str, Tensor]:
        drawn = self.sampler.draw(self.done)
        parts = []
        for block, stack in zip(self.blocks, self.block_stacks, strict=True):
            batch = drawn.for_cells(self.sampler.streams[block.cells])
            x, slopes = batch.x, [loss.slope for loss in losses[block.cells]]
            if self.threat.gamma:
                z = self._attack(stack, losses[block.cells], batch, block.exact)
                x = self.threat.moved(x, z)
            weigh = by_loss if self.sampler.draws_labels else over_labels
            parts.append(stack.gradients(x, weigh(slopes, batch.labels)))
        if len(parts) == 1:
            return parts[0]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _attack(self, stack: Stack, losses: Sequence[Loss], batch: Batch, exact: bool) -> Tensor:
        ball = self.threat.ball(batch.x)
        if exact and isinstance(stack, LinearStack):
            # The worst rival is the one that leads once each pair has had its own worst point.
            weight = stack.reached_weight(self.threat.reach)
            pairs = BALLS[ball.dual_order].size(weight[:, :, None] - weight[:, None])[..., 0]
            scores = stack.scores(batch.x).add_(apply(pairs, batch.labels), alpha=ball.radius)
            return ball.steepest(apply(weight.mT, margin_ascent(scores, batch.labels)))
        assert batch.start is not None
        ascent = by_loss([loss.ascent for loss in losses], batch.labels)
        probe = stack.probe(batch.x, self.threat.reach)
        return pgd(probe, ascent, ball, batch.start, self.settings.attack_steps)

    def _blocks(self) -> list[_Block]:
        def exact(cell: int) -> bool:
            both = (self.learners[cell].loss, self.learners[cell].warm_start)
            plain = self.threat.gamma > 0 and self.threat.clip is None
            return plain and all(has_closed_form(type(self.stack), loss) for loss in both)

        x, classes = self.sampler.x, self.sampler.p.shape[1]
        layer = self.stack.hypothesis.width(classes)
        spread = 1 if self.sampler.draws_labels else min(classes, AVERAGED_LABELS)
        widest = max(x.shape[1], layer, classes * spread // 2)
        most = max(1, _CPU_BLOCK // (widest * (self.sampler.size or len(x))))
        blocks = []
        for is_exact, run in groupby(range(len(self.stack)), exact):
            cells = list(run)
            size = len(cells) if x.is_cuda else math.ceil(len(cells) / math.ceil(len(cells) / most))
            for first in cells[::size]:
                blocks.append(_Block(slice(first, min(first + size, cells[-1] + 1)), is_exact))
        return blocks
