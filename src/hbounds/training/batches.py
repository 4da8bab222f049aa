"""Minibatches drawn on the device. A cell's depend on its seed, the step and the shape alone."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hbounds.hypotheses.images import ImageShape
from hbounds.hypotheses.norms import Ball
from hbounds.training.settings import TrainingSettings

AVERAGED_LABELS = 12  # up to this many, averaging over soft labels costs little more than a draw
_LEAST_NOISE = 2**19
_AT_ONCE = 2**18  # values that are drawn for up to four streams


@dataclass(frozen=True, eq=False)
class Examples:
    """Features `stored` [n, d] / `divisor`, which keeps images as bytes, and label weights [n, c].

    A row's `mass` is its p(y|x), or for a weighted loss the gain of each label under the target.
    """

    stored: Tensor
    mass: Tensor
    divisor: float = 1.0
    image: ImageShape | None = None

    def features(self, rows: Tensor | slice, dtype: torch.dtype) -> Tensor:
        x = self.stored[rows] if isinstance(rows, slice) else self.stored.index_select(0, rows)
        return (x if x.is_floating_point() else x.double().div_(self.divisor)).to(dtype)


Stream = tuple[int, Examples]


@dataclass(frozen=True)
class Batch:
    """For each stream: points [streams, n, d], labels [streams, n, c] and a random start.

    `weights` [streams, n, 1] are absent where all rows weigh the same.
    """

    x: Tensor
    labels: Tensor
    start: Tensor | None
    weights: Tensor | None = None
    progress: float = 1.0  # the share of the steps that are done

    def for_cells(self, streams: Tensor) -> "Batch":
        """With a leading axis of cells, given each cell's place among the streams."""

        def pick(values: Tensor) -> Tensor:
            return values.mT.index_select(0, streams).mT

        def shared(values: Tensor) -> Tensor:
            return values.expand(len(streams), -1, -1) if len(values) == 1 else pick(values)

        start = None if self.start is None else pick(self.start)  # which an attack overwrites
        weights = None if self.weights is None else shared(self.weights)
        return Batch(shared(self.x), shared(self.labels), start, weights, self.progress)

    def in_rows(self) -> "Batch":
        """With each point's features together in memory, as a user's network takes them."""
        start = None if self.start is None else self.start.contiguous()
        return replace(self, x=self.x.contiguous(), start=start)


class _Source:
    """Examples in the precision of training."""

    def __init__(self, examples: Examples, dtype: torch.dtype) -> None:
        self.examples, self.total = examples, examples.mass.sum(-1, keepdim=True)
        self.weights = (self.total / self.total.mean().clamp(min=1e-30)).to(dtype)
        self.p = (examples.mass / self.total).where(self.total > 0, 1 / examples.mass.shape[1])
        cumulative = (p := self.p.to(dtype)).cumsum(-1)
        self.p, self.cumulative = p, torch.cat([0 * p[:, :1], cumulative / cumulative[:, -1:]], -1)


class Sampler:
    """Draws `size` rows, each once in an epoch, or without a size gives every row in order.

    Each cell has a stream: a seed, and a sample that is like the `examples`. Where it
    `draws_labels`, each row gets a fresh one-hot label from its mass, so that one attack serves
    the row. Otherwise the labels are the mass itself.
    """

    def __init__(
        self,
        examples: Examples,
        streams: Sequence[Stream],
        size: int | None,
        ball: Ball,
        settings: TrainingSettings,
    ) -> None:
        self.examples, self.ball, self.settings = examples, ball, settings
        self.dtype, self.device = getattr(torch, settings.dtype), examples.mass.device
        rows, classes = examples.mass.shape
        self.shuffles, self.size = size is not None, min(size or rows, rows)
        self.sources = {e: _Source(e, self.dtype) for e in {sample for _, sample in streams}}
        self._places = {stream: place for place, stream in enumerate(dict.fromkeys(streams))}
        self.streams = torch.tensor([self._places[one] for one in streams], device=self.device)
        self.weighted = any((s.total - 1).abs().max() > 1e-6 for s in self.sources.values())
        averages = not ball.radius and (size is None or classes <= AVERAGED_LABELS)
        one_hot = all((source.p.amax(-1) == 1).all() for source in self.sources.values())
        self.draws_labels = not averages or one_hot
        self.generator = torch.Generator(self.device)
        # Drawing takes 4 ns a number, so each seed's step takes a run of those drawn here.
        self._noise_shape = 1 + (examples.stored.shape[1] if ball.radius else 0), self.size
        count = _LEAST_NOISE + 2 * math.prod(self._noise_shape)
        self._noise = torch.rand(count, generator=self._seeded(0, 1), device=self.device)
        self._orders: dict[Stream, tuple[int, Tensor]] = {}  # an epoch, and its rows
        values = self.size * (examples.stored.shape[1] + classes) * min(4, len(self._places))
        self._at_once = 1 if settings.augment else max(1, min(32, _AT_ONCE // values))
        self._ahead: dict[int, Batch] = {}

    def draw(self, step: int) -> Batch:
        if step not in self._ahead:
            self._ahead = self._drawn(range(step, step + self._at_once))
        return self._ahead[step]

    def _drawn(self, steps: range) -> dict[int, Batch]:
        """Small batches cost less in a run."""
        drawn = zip(*(self._draw(stream, steps) for stream in self._places), strict=True)
        x, labels, noise, *weights = (torch.stack(part, 1).to(self.dtype) for part in drawn)
        labels = labels.gt_(noise[:, :, :1]).diff(dim=2) if self.draws_labels else labels
        none = [None] * len(steps)
        starts = self.ball.spread(noise[:, :, 1:].mT) if self.ball.radius else none
        batches = map(Batch, x.mT, labels.mT, starts, weights[0].mT if weights else none)
        return dict(zip(steps, batches, strict=True))

    def _seeded(self, seed: int, count: int) -> torch.Generator:
        # The CPU generator reads only the low 32 bits of its seed, so both numbers go there.
        return self.generator.manual_seed((seed * 0x9E3779B1 + count) % 2**32)

    def _rows(self, stream: Stream, step: int) -> Tensor:
        """An epoch's last batch is filled up with its first rows."""
        seed, count = stream[0], len(stream[1].mass)
        if not self.shuffles:
            return torch.arange(count, device=self.device)
        epoch, place = divmod(step, math.ceil(count / self.size))
        if self._orders.get(stream, (-1,))[0] != epoch:
            order = torch.randperm(count, generator=self._seeded(seed, -epoch), device=self.device)
            self._orders[stream] = epoch, order.repeat(1 + math.ceil(self.size / count))
        return self._orders[stream][1][place * self.size :][: self.size]

    def _draw(self, stream: Stream, steps: range) -> list[Tensor]:
        seed, source, count = stream[0], self.sources[stream[1]], math.prod(self._noise_shape)
        rows = torch.cat([self._rows(stream, step) for step in steps])
        firsts = (zlib.crc32(b"%d %d" % (seed, s)) % (len(self._noise) - count) for s in steps)
        noise = torch.stack([self._noise[first : first + count] for first in firsts])
        x = source.examples.features(rows, self.dtype)
        labels = (source.cumulative if self.draws_labels else source.p).index_select(0, rows)
        if self.settings.augment and self.shuffles and self.examples.image:
            generator = self._seeded(seed, steps[0] + 1)
            x = _augmented(x, self.examples.image, self.settings.augment, generator)
        weights = [source.weights.index_select(0, rows)] if self.weighted else []
        x, labels, *weights = (t.unflatten(0, (len(steps), -1)).mT for t in (x, labels, *weights))
        return [x, labels, noise.unflatten(1, self._noise_shape), *weights]


def _augmented(
    x: Tensor, shape: ImageShape, kinds: Sequence[str], generator: torch.Generator
) -> Tensor:
    """Each image shifted by up to an eighth of its side, over zeros, and mirrored half the time."""
    images, (count, device) = shape.unflatten(x), (len(x), x.device)
    for axis, side in ((2, shape.height), (3, shape.width)):
        most = max(1, side // 8) * ("crop" in kinds)
        shift = torch.randint(-most, most + 1, (count, 1), generator=generator, device=device)
        source = torch.arange(side, device=device) + shift
        if axis == 3 and "flip" in kinds:
            mirrored = torch.rand(count, 1, generator=generator, device=device) < 0.5
            source = source.flip(1).where(mirrored, source)
        source = source[:, None, :, None] if axis == 2 else source[:, None, None, :]
        inside = source.clamp(0, side - 1)
        images = images.gather(axis, inside.expand_as(images)) * (inside == source)
    return shape.flatten(images)
