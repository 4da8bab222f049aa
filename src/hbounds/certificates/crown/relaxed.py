"""Linear relaxation of a graph around some rows, with the slopes under its ReLUs as variables.

It is CROWN (Zhang and others, 2018), and with better slopes α-CROWN (Xu and others, 2021). Every
choice of slopes in [0, 1] gives a sound bound.
"""

from functools import partial

import torch
from torch import Tensor

from hbounds.certificates.crown.graph import CHUNK, Graph, lowest
from hbounds.certificates.crown.operations import Relu
from hbounds.core.interval import Interval
from hbounds.hypotheses.norms import Ball

STEPS, _RATE = 10, 0.4


class Relaxed:
    """`work` counts the multiplications made so far, about."""

    def __init__(self, graph: Graph, x: Tensor, ball: Ball) -> None:
        self.graph, self.x, self.ball, self.work = graph, x, ball, 0
        self._loose: dict[int, Tensor] = {}  # by step, the units that get passes of their own
        self._slopes: dict[tuple[int, int], Tensor] = {}  # by where a pass starts, and the ReLU
        self.ranges = graph.ranges(x, ball, self._refined)

    def _planes(
        self, weights: Tensor, ranges: list[Interval], start: int, learn: bool
    ) -> tuple[Tensor, Tensor]:
        self.work += (3 if learn else 1) * len(self.x) * weights.shape[1] * self.graph.costs[start]
        slopes = {}
        for place, step in enumerate(self.graph.steps[:start] if learn else ()):
            if isinstance(step.operation, Relu):
                if (start, place) not in self._slopes:
                    nearest = Relu.nearest(ranges[step.inputs[0]]).detach()
                    self._slopes[start, place] = nearest.repeat_interleave(weights.shape[1], 1)
                slopes[place] = self._slopes[start, place].requires_grad_()
        return self.graph.planes(self.x, weights, ranges, start, slopes)

    def planes(self, functions: Tensor, learn: bool = False) -> tuple[Tensor, Tensor]:
        return self._planes(functions[:, :, None], self.ranges, len(self.graph.steps) - 1, learn)

    def _refined(self, place: int, ranges: list[Interval], learn: bool = False) -> Interval:
        """The range of a step's input, with both ends of its loose units from backward passes."""
        (below,) = self.graph.steps[place].inputs
        if place not in self._loose:
            loose = self.graph.loose(place, ranges).flatten(1)
            units = loose.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
            self._loose[place] = units[:, : int(loose.sum(1).max())]
        units, shape = self._loose[place], ranges[below].lo.shape
        lo, hi = (end.flatten(1) for end in ranges[below])
        size = units.shape[1] if learn else CHUNK // (len(lo) * self.graph.size)
        for some in units.split(max(1, size), 1) if units.numel() else ():
            picks = lo.new_zeros(*some.shape, lo.shape[1]).scatter_(2, some[..., None], 1)
            both = torch.cat([picks, -picks], 1).unflatten(2, shape[1:])
            height, slope = self._planes(both, ranges, below, learn)
            ends = (
                lowest(height, slope, self.ball)[0] if learn else height - self.ball.support(-slope)
            )
            least, most = ends.chunk(2, 1)
            lo = lo.scatter(1, some, lo.gather(1, some).fmax(least))
            hi = hi.scatter(1, some, hi.gather(1, some).fmin(-most))
        return Interval(lo.view(shape), hi.view(shape))

    def lower_ends(self, functions: Tensor, enough: Tensor, jointly: bool) -> tuple[Tensor, Tensor]:
        """Of functions [n, j, c], and a bad z for each. It stops once all are above `enough`.

        The slopes of the last pass are improved, and `jointly` those of the ranges' passes too.
        """
        best = lowest(*self.graph.planes(self.x, functions[:, :, None], self.ranges), self.ball)[0]
        moments: dict[tuple[int, int], Tensor] = {}
        for step in range(STEPS + 1):
            with torch.enable_grad():
                if jointly:
                    self.ranges = self.graph.ranges(
                        self.x, self.ball, partial(self._refined, learn=True)
                    )
                lower, z = lowest(*self.planes(functions, learn=True), self.ball)
                total = lower[best <= enough].sum()
            best = best.fmax(lower.detach())
            if step == STEPS or not total.requires_grad or (best > enough).all():
                break
            found = torch.autograd.grad(total, [*self._slopes.values()], materialize_grads=True)
            for key, gradient in zip([*self._slopes], found, strict=True):
                mean, square = moments.setdefault(key, gradient.new_zeros(2, *gradient.shape))
                mean.lerp_(gradient, 1 / min(step + 1, 2))
                square.lerp_(gradient.square(), 1 / (step + 1))
                move = _RATE * 0.85**step * (mean / square.sqrt()).nan_to_num(0.0, 0.0, 0.0)
                self._slopes[key] = (self._slopes[key].detach() + move).clamp_(0, 1)
        return best, z
