"""Neighbouring cells of a stack that take a training step together, and are attacked alike."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from hbounds.attacks.bfloat16 import quantized_pgd, repays
from hbounds.attacks.pgd import Ascent, pgd
from hbounds.attacks.threat import Threat
from hbounds.certificates.catalog import certifier_of
from hbounds.certificates.linear import worst_margin
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.batches import AVERAGED_LABELS, Batch, Sampler
from hbounds.training.mixing import StackAscent, by_loss, over_labels

_CPU_BLOCK = 2**19  # values in one tensor of an attack, so that a few of them stay in cache


Slopes = Callable[[list[Tensor]], list[Tensor]]  # from the scores of several inputs, in each


@dataclass(frozen=True)
class Block:
    """Without an `ascent`, the worst point is known in closed form.

    `differentiate` gives the parameters' gradients, where the stack's own are not those to follow.
    """

    stack: Stack
    streams: Tensor
    losses: Sequence[Loss]
    ascent: StackAscent | None
    threat: Threat
    attack_steps: int
    quantized: bool
    one_hot: bool
    differentiate: Callable[[list[Tensor], Slopes], dict[str, Tensor]] | None = None

    def slope(self, batch: Batch) -> Callable[[Tensor], Tensor]:
        """Each cell's loss's slope, as a function of the scores."""
        return (by_loss if self.one_hot else over_labels)(self.losses, batch.labels)

    def attacked(self, batch: Batch) -> Tensor:
        """The batch's points, each moved to raise its cell's loss."""
        stack, threat, x = self.stack, self.threat, batch.x
        if batch.start is None:
            return x
        if self.ascent is None:
            return threat.moved(x, worst_margin(stack, x, batch.labels, threat))
        return self.climbed(batch, self.ascent.for_labels(batch.labels))

    def climbed(self, batch: Batch, ascent: Ascent) -> Tensor:
        """The batch's points after PGD from their random start."""
        assert batch.start is not None
        threat, x, climb = self.threat, batch.x, (batch.start, self.attack_steps)
        if self.quantized:
            return threat.moved(x, quantized_pgd(self.stack, x, threat, ascent, *climb))
        probe = self.stack.probe(x, threat.radii)
        return threat.moved(x, pgd(probe, ascent, threat.ball(x), *climb))

    def gradients(self, batch: Batch, inputs: list[Tensor], slopes: Slopes) -> dict[str, Tensor]:
        """Of an objective with these `slopes` at the scores of the `inputs`, with rows weighted."""

        def weighted(scores: list[Tensor]) -> list[Tensor]:
            return [s if batch.weights is None else s * batch.weights for s in slopes(scores)]

        if self.differentiate:
            return self.differentiate(inputs, weighted)
        if (count := len(inputs)) == 1:
            return self.stack.gradients(inputs[0], lambda scores: weighted([scores])[0])

        def joined(parts: list[Tensor]) -> Tensor:
            return torch.cat([part.mT for part in parts], -1).mT

        return self.stack.gradients(
            joined(inputs), lambda h: joined(weighted([*h.chunk(count, 1)]))
        )


def blocks(
    stack: Stack, losses: Sequence[Loss], sampler: Sampler, threat: Threat, most: int | None = None
) -> Iterator[Block]:
    """Of at `most` so many cells, or else as many as suit the device."""
    x, settings = sampler.examples.features(slice(1), sampler.dtype), sampler.settings
    classes, steps = sampler.examples.mass.shape[1], settings.attack_steps
    labels = 1 if sampler.draws_labels else min(classes, AVERAGED_LABELS)
    widest = max(x.shape[1], stack.hypothesis.width(classes), classes * labels // 2)
    in_cache = max(1, _CPU_BLOCK // (widest * sampler.size))
    most = most or (len(losses) if x.is_cuda else in_cache)
    quantized = settings.half_precision and repays(stack, x, steps)
    shared = threat, steps, quantized, sampler.draws_labels
    # With many classes, the closed form's pairs cost more than the attack that they replace.
    kind = certifier_of(stack) if threat.gamma and threat.clip is None and classes <= 100 else None
    exact = [bool(kind and kind.has_closed_form(loss)) for loss in losses]
    for is_exact, run in groupby(range(len(losses)), exact.__getitem__):
        cells = list(run)
        size = math.ceil(len(cells) / math.ceil(len(cells) / most))
        for first in cells[::size]:
            part = slice(first, min(first + size, cells[-1] + 1))
            ascent = None if is_exact else StackAscent(losses[part], x)
            yield Block(stack[part], sampler.streams[part], losses[part], ascent, *shared)
