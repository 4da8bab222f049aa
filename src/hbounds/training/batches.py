"""Minibatches drawn on the device. A cell's depend on its seed, the step and the shape alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.hypotheses.norms import Ball

AVERAGED_LABELS = 12  # up to this many, averaging over soft labels costs little more than a draw


@dataclass(frozen=True)
class Batch:
    """For each distinct seed: points [seeds, n, d], labels [seeds, n, c] and a random start."""

    x: Tensor
    labels: Tensor
    start: Tensor | None

    def for_cells(self, streams: Tensor) -> "Batch":
        """With a leading axis of cells, given each cell's place among the seeds."""

        def pick(values: Tensor) -> Tensor:
            return values.mT.index_select(0, streams).mT

        start = None if self.start is None else pick(self.start)
        return Batch(pick(self.x), pick(self.labels), start)


class Sampler:
    """Draws `size` rows with replacement, or without a size gives every row in order.

    Where it `draws_labels`, each row gets a fresh one-hot label from its p(y|x), so that one
    attack serves the row. Otherwise the labels are p itself.
    """

    def __init__(
        self, x: Tensor, p: Tensor, seeds: Sequence[int], size: int | None, ball: Ball
    ) -> None:
        self.x, self.p, self.size, self.ball = x, p, size, ball
        self.seeds = sorted(set(seeds))
        self.streams = torch.tensor([self.seeds.index(seed) for seed in seeds], device=x.device)
        averages = not ball.radius and (size is None or p.shape[1] <= AVERAGED_LABELS)
        self.draws_labels = not averages or bool((p.amax(-1) == 1).all())
        cumulative = p.cumsum(-1)
        self.cumulative = torch.cat([0 * p[:, :1], cumulative / cumulative[:, -1:]], -1)
        self.generator = torch.Generator(x.device)

    def draw(self, step: int) -> Batch:
        drawn = zip(*(self._draw(seed, step) for seed in self.seeds), strict=True)
        x, labels, noise = (torch.stack(part).mT for part in drawn)
        return Batch(x, labels, self.ball.spread(noise) if self.ball.radius else None)

    def _draw(self, seed: int, step: int) -> tuple[Tensor, Tensor, Tensor]:
        # The CPU generator reads only the low 32 bits of its seed, so both numbers go there.
        generator = self.generator.manual_seed((seed * 0x9E3779B1 + step + 1) % 2**32)
        device = self.x.device
        if self.size is None:
            rows = torch.arange(len(self.x), device=device)
        else:
            rows = torch.randint(len(self.x), (self.size,), generator=generator, device=device)
        shape = (1 + (self.x.shape[1] if self.ball.radius else 0), len(rows))
        uniform = torch.rand(shape, generator=generator, device=device).to(self.x.dtype)
        if self.draws_labels:
            labels = self.cumulative.index_select(0, rows).T.gt_(uniform[0]).diff(dim=0)
        else:
            labels = self.p.index_select(0, rows).T
        return self.x.index_select(0, rows).T, labels, uniform[1:]
