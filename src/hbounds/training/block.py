"""Neighbouring cells of a stack that take a training step together, and are attacked alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from torch import Tensor

from hbounds.adversary.certifiers import certifier_of
from hbounds.adversary.pgd import pgd
from hbounds.adversary.quantized import quantized_pgd, repays
from hbounds.adversary.threat import Threat
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.batches import AVERAGED_LABELS, Batch, Sampler
from hbounds.training.mixing import StackAscent, by_loss, over_labels
from hbounds.training.options import TrainingSettings

_CPU_BLOCK = 2**19  # values in one tensor of an attack, so that a few of them stay in cache


@dataclass(frozen=True)
class Block:
    """Without an `ascent`, the worst point is known in closed form."""

    stack: Stack
    streams: Tensor
    losses: Sequence[Loss]
    ascent: StackAscent | None
    threat: Threat
    attack_steps: int
    quantized: bool
    one_hot: bool

    def slope(self, batch: Batch) -> Callable[[Tensor], Tensor]:
        """Each cell's loss's slope, as a function of the scores."""
        return (by_loss if self.one_hot else over_labels)(self.losses, batch.labels)

    def attacked(self, batch: Batch) -> Tensor:
        """The batch's points, each moved to raise its cell's loss."""
        stack, threat, x = self.stack, self.threat, batch.x
        if batch.start is None:
            return x
        if self.ascent is None:
            return threat.moved(x, certifier_of(stack).worst_margin(stack, x, batch.labels, threat))
        climb = self.ascent.for_labels(batch.labels), threat.ball(x), batch.start, self.attack_steps
        if self.quantized:
            return threat.moved(x, quantized_pgd(stack, x, threat.radii, *climb))
        return threat.moved(x, pgd(stack.probe(x, threat.radii), *climb))


def blocks(
    stack: Stack,
    losses: Sequence[Loss],
    sampler: Sampler,
    threat: Threat,
    settings: TrainingSettings,
) -> Iterator[Block]:
    x, classes, steps = sampler.x, sampler.p.shape[1], settings.attack_steps
    labels = 1 if sampler.draws_labels else min(classes, AVERAGED_LABELS)
    widest = max(x.shape[1], stack.hypothesis.width(classes), classes * labels // 2)
    most = max(1, _CPU_BLOCK // (widest * (sampler.size or len(x))))
    shared = (
        threat,
        steps,
        settings.half_precision and repays(stack, x, steps),
        sampler.draws_labels,
    )
    # With many classes, the closed form's pairs cost more than the attack that they replace.
    plain = threat.gamma > 0 and threat.clip is None and classes <= 100
    exact = [plain and certifier_of(stack).has_closed_form(loss) for loss in losses]
    for is_exact, run in groupby(range(len(losses)), exact.__getitem__):
        cells = list(run)
        size = math.ceil(len(cells) / (1 if x.is_cuda else math.ceil(len(cells) / most)))
        for first in cells[::size]:
            part = slice(first, min(first + size, cells[-1] + 1))
            ascent = None if is_exact else StackAscent(losses[part], x)
            yield Block(stack.part(part), sampler.streams[part], losses[part], ascent, *shared)
