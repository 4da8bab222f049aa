"""The rows that each training step sees.

A *stream* is a seed and the examples that it draws from. Cells with the same stream, such as the
losses of one seed, get the same batches, which are drawn once. A stream's batch depends only on its
seed, the step and the shape, so a cell trains alike in any stack and after any interruption.

Rows come in a new order on each pass. At γ = 0 and with up to 12 classes, the loss is averaged over
a row's soft label. Otherwise a label is drawn afresh at each step.
"""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from hbounds.hypotheses.images import ImageShape
from hbounds.hypotheses.norms import Ball
from hbounds.training.augmentation import augmented
from hbounds.training.schedule import Iteration
from hbounds.training.settings import TrainingSettings

AVERAGED_LABELS = 12  # up to this many, averaging over soft labels costs little more than a draw
_POOL_SIZE = 2**19  # random numbers: so many that two steps seldom take the same run


@dataclass(frozen=True, eq=False)
class Examples:
    """The features are `stored` [n, d] / `divisor`, which lets images stay bytes until needed.

    A row's `mass` [n, c] is its p(y|x), or for a weighted loss each label's gain under the target.
    """

    stored: Tensor
    mass: Tensor
    divisor: float = 1.0
    image: ImageShape | None = None

    def features(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """The features of some rows, [len(rows), d]."""
        x = self.stored.index_select(0, rows)
        if not x.is_floating_point():
            x = x.double() / self.divisor
        return x.to(dtype)


@dataclass(frozen=True)
class Stream:
    seed: int
    examples: Examples


@dataclass(frozen=True)
class Batch:
    """One step's rows. The leading axis is the streams, or after `for_cells` the cells."""

    iteration: Iteration
    x: Tensor  # [·, n, d]
    labels: Tensor  # [·, n, c]: one-hot, or the probabilities to average the loss over
    start: Tensor | None = None  # [·, n, d]: a random perturbation for PGD to start from
    weights: Tensor | None = None  # [·, n, 1]: absent where all rows weigh the same

    def for_cells(self, streams: Tensor) -> "Batch":
        """The batch of each cell, given the index of each cell's stream."""

        def for_each(values: Tensor) -> Tensor:
            if len(values) == 1:
                return values.expand(len(streams), -1, -1)
            return values.mT.index_select(0, streams).mT  # keeps the points fastest in memory

        return Batch(
            iteration=self.iteration,
            x=for_each(self.x),
            labels=for_each(self.labels),
            start=None if self.start is None else for_each(self.start),
            weights=None if self.weights is None else for_each(self.weights),
        )

    def contiguous(self) -> "Batch":
        """With each point's features together in memory, as a user's network takes them."""
        start = None if self.start is None else self.start.contiguous()
        return replace(self, x=self.x.contiguous(), start=start)


class Batches(Protocol):
    """Where a trainer gets its rows."""

    def draw(self, iteration: Iteration) -> Batch: ...


@dataclass(frozen=True)
class _LabelDistribution:
    """A row's mass as its weight [n, 1] times the probabilities `p` [n, c] of its labels."""

    weights: Tensor  # with a mean of 1
    p: Tensor
    cumulative: Tensor  # [n, c + 1]: the running sums of p, from 0 to 1
    weighted: bool  # whether any row's mass has a sum other than 1

    @classmethod
    def of(cls, mass: Tensor, dtype: torch.dtype) -> "_LabelDistribution":
        total = mass.sum(-1, keepdim=True)
        weights = total / total.mean().clamp(min=1e-30)
        # A row without mass has the weight 0, so any p will do for it.
        p = torch.where(total > 0, mass / total, 1 / mass.shape[1]).to(dtype)
        sums = p.cumsum(-1)
        cumulative = torch.cat([torch.zeros_like(p[:, :1]), sums / sums[:, -1:]], -1)
        weighted = bool((total - 1).abs().max() > 1e-6)
        return cls(weights.to(dtype), p, cumulative, weighted)

    @property
    def is_one_hot(self) -> bool:
        return bool((self.p.amax(-1) == 1).all())


class Sampler:
    """Minibatches of `size` rows, each row once in an epoch; without a size, all rows in order.

    There is a stream for each cell, whose examples have the features and classes of `examples`.
    Random starts lie in the `ball`. If it `draws_labels`, each row gets a fresh one-hot label from
    its p, so that one attack serves the row. Otherwise the labels are p itself.
    """

    def __init__(
        self,
        examples: Examples,
        streams: Sequence[Stream],
        size: int | None,
        ball: Ball,
        settings: TrainingSettings,
    ) -> None:
        rows, classes = examples.mass.shape
        self.ball = ball
        self.dtype: torch.dtype = getattr(torch, settings.dtype)
        self.device = examples.mass.device
        self.shuffles = size is not None
        self.size = rows if size is None else min(size, rows)
        self.image = examples.image
        self.augment = settings.augment if self.shuffles else ()

        self.streams = list(dict.fromkeys(streams))
        indices = [self.streams.index(stream) for stream in streams]
        self.stream_of_cell = torch.tensor(indices, device=self.device)

        samples = {stream.examples for stream in streams}
        self._labels = {one: _LabelDistribution.of(one.mass, self.dtype) for one in samples}
        self.weighted = any(labels.weighted for labels in self._labels.values())
        all_one_hot = all(labels.is_one_hot for labels in self._labels.values())
        cheap_to_average = size is None or classes <= AVERAGED_LABELS
        self.draws_labels = all_one_hot or ball.radius > 0 or not cheap_to_average

        self._generator = torch.Generator(self.device)
        self._epoch_orders: dict[Stream, tuple[int, Tensor]] = {}
        # A row needs one number for its label and, under an adversary, one for each feature.
        self._numbers_per_row = 1 + (examples.stored.shape[1] if ball.radius else 0)
        pool_size = _POOL_SIZE + 2 * self._numbers_per_row * self.size
        self._pool = torch.rand(pool_size, generator=self._seeded(0, 1), device=self.device)

    def draw(self, iteration: Iteration) -> Batch:
        """The batch of every stream."""
        x = []
        labels = []
        weights = []
        uniform = []
        for stream in self.streams:
            rows = self._rows(stream, iteration.done)
            distribution = self._labels[stream.examples]
            table = distribution.cumulative if self.draws_labels else distribution.p
            x.append(self._features(stream, rows, iteration.done))
            labels.append(table.index_select(0, rows))
            uniform.append(self._uniform(stream, iteration.done))
            if self.weighted:
                weights.append(distribution.weights.index_select(0, rows))

        all_uniform = _stacked(uniform).to(self.dtype)
        all_labels = _stacked(labels)
        if self.draws_labels:
            # The label is the one at which the running sum of p first exceeds a uniform number.
            exceeds = all_labels > all_uniform[..., :1]
            all_labels = exceeds.mT.to(self.dtype).diff(dim=1).mT
        return Batch(
            iteration=iteration,
            x=_stacked(x),
            labels=all_labels,
            start=self.ball.random_start(all_uniform[..., 1:]) if self.ball.radius else None,
            weights=_stacked(weights) if self.weighted else None,
        )

    def _rows(self, stream: Stream, step: int) -> Tensor:
        """The indices of a step's rows. An epoch's last batch is filled up with its first rows."""
        count = len(stream.examples.mass)
        if not self.shuffles:
            return torch.arange(count, device=self.device)
        epoch, batch_in_epoch = divmod(step, math.ceil(count / self.size))
        first = batch_in_epoch * self.size
        return self._epoch_order(stream, epoch)[first : first + self.size]

    def _epoch_order(self, stream: Stream, epoch: int) -> Tensor:
        """A permutation of the rows, repeated so that a last batch can run past its end."""
        if stream in self._epoch_orders:
            kept_epoch, order = self._epoch_orders[stream]
            if kept_epoch == epoch:
                return order
        count = len(stream.examples.mass)
        generator = self._seeded(stream.seed, -epoch)
        permutation = torch.randperm(count, generator=generator, device=self.device)
        order = permutation.repeat(1 + math.ceil(self.size / count))
        self._epoch_orders[stream] = (epoch, order)
        return order

    def _features(self, stream: Stream, rows: Tensor, step: int) -> Tensor:
        x = stream.examples.features(rows, self.dtype)
        if self.augment and self.image:
            return augmented(x, self.image, self.augment, self._seeded(stream.seed, step + 1))
        return x

    def _uniform(self, stream: Stream, step: int) -> Tensor:
        """Numbers uniform on [0, 1), [size, numbers per row].

        Drawing them afresh would be a large part of a linear model's step. They are a run of one
        fixed pool instead, which begins at a hash of the seed and the step.
        """
        count = self._numbers_per_row * self.size
        first = zlib.crc32(b"%d %d" % (stream.seed, step)) % (len(self._pool) - count)
        return self._pool[first : first + count].view(self._numbers_per_row, self.size).T

    def _seeded(self, seed: int, counter: int) -> torch.Generator:
        """A generator for a pair of numbers: counters up to 0 shuffle, and the others augment."""
        # The CPU's generator reads only the low 32 bits of its seed, so both are hashed into those.
        return self._generator.manual_seed((seed * 0x9E3779B1 + counter) % 2**32)


def _stacked(matrices: list[Tensor]) -> Tensor:
    """Matrices [n, k] as [len(matrices), n, k], with the points fastest as a `Stack` wants them."""
    return torch.stack([matrix.T for matrix in matrices]).mT
