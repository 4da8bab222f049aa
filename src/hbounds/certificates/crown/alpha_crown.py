"""CROWN and α-CROWN for a graph around a few rows.

CROWN (Zhang and others, 2018) needs a range for the input of every ReLU and pooling. Going
forwards, each such input first gets the range that intervals give. Each entry v that is unstable
then gets two backward passes of its own, for v and for −v, and keeps the better of both ranges. A
last pass, from the scores, gives the planes.

α-CROWN (Xu and others, 2021) treats the slopes α of the lines below the unstable ReLUs as
variables, and raises the bound by projected gradient ascent. Each function of each pass has slopes
of its own. Every α in [0, 1] gives a sound bound, so we keep the best that any iteration gave.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from hbounds.certificates.crown.graph import Graph, minimize_planes
from hbounds.certificates.crown.operations import ReluLayer
from hbounds.core.interval import Interval
from hbounds.hypotheses.norms import Ball

# A pass with its gradient takes about this many times the multiplications of a pass alone.
GRADIENT_COST = 3


@dataclass(frozen=True)
class AlphaOptions:
    """Of Adam, on the slopes. All were found by trial."""

    iterations: int = 10
    # The first step can take a slope much of the way from 0 to 1, and the later ones settle it.
    learning_rate: float = 0.4
    decay: float = 0.85
    # Less than Adam's usual 0.9, since there are so few iterations.
    momentum: float = 0.5


class AlphaCrown:
    """Making one computes CROWN's ranges, over the balls around the rows x [n, d]."""

    def __init__(self, graph: Graph, x: Tensor, ball: Ball, options: AlphaOptions) -> None:
        self.graph = graph
        self.x = x
        self.ball = ball
        self.options = options
        self.multiplications = 0  # about how many it has made so far
        # By a step's place, the entries of its input that get passes of their own, [n, entries].
        # They are chosen once, so that each keeps its slopes from one iteration to the next.
        self._narrowed_entries: dict[int, Tensor] = {}
        # By the place where a pass starts, and then by that of a ReLU: α, [n, functions, …].
        self._alphas: dict[int, dict[int, Tensor]] = {}
        self.ranges = graph.ranges(x, ball, partial(self._narrowed_input, with_alphas=False))

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        """CROWN's, for functions of the scores [n or 1, j, c]: the heights and the slopes in z."""
        return self._backward(
            functions[:, :, None], self.ranges, self.graph.last, with_alphas=False
        )

    def optimize(self, functions: Tensor, goals: Tensor, jointly: bool) -> tuple[Tensor, Tensor]:
        """α-CROWN's bounds [n, j] on functions [n, j, c], and a z [n, j, d] where each is low.

        It stops once every bound is above its goal, [n, j]. It improves the slopes of the last
        pass, and if `jointly`, those of the passes that give the ranges too. That costs far more,
        since all the ranges are computed again in every iteration.
        """
        weights = functions[:, :, None]
        crown_planes = self.graph.planes(self.x, weights, self.ranges, self.graph.last)
        best, _ = minimize_planes(*crown_planes, self.ball)

        with torch.enable_grad():
            lower, z = self._differentiable_bounds(weights, jointly)
            best = best.fmax(lower.detach())
            alphas = [alpha for of_pass in self._alphas.values() for alpha in of_pass.values()]
            if not alphas:
                return best, z
            # The gradients may be of any size, so Adam's ε is made too small to matter.
            epsilon = torch.finfo(lower.dtype).tiny
            betas = (self.options.momentum, 0.999)
            adam = torch.optim.Adam(alphas, betas=betas, eps=epsilon, maximize=True)
            for iteration in range(self.options.iterations):
                if (best > goals).all() or not lower.requires_grad:
                    break
                rate = self.options.learning_rate * self.options.decay**iteration
                _ascend(lower[best <= goals].sum(), alphas, adam, rate)
                lower, z = self._differentiable_bounds(weights, jointly)
                best = best.fmax(lower.detach())
        return best, z

    def _differentiable_bounds(self, weights: Tensor, jointly: bool) -> tuple[Tensor, Tensor]:
        """The bounds that the present slopes give, and the z where their planes are lowest."""
        ranges = self.ranges
        if jointly:
            narrow = partial(self._narrowed_input, with_alphas=True)
            ranges = self.graph.ranges(self.x, self.ball, narrow)
        height, slope = self._backward(weights, ranges, self.graph.last, with_alphas=True)
        return minimize_planes(height, slope, self.ball)

    def _backward(
        self, weights: Tensor, ranges: list[Interval], start: int, with_alphas: bool
    ) -> tuple[Tensor, Tensor]:
        """`Graph.planes`, with the default slopes or with the variables. It counts the cost."""
        cost = len(self.x) * weights.shape[1] * self.graph.pass_costs[start]
        if not with_alphas:
            self.multiplications += cost
            return self.graph.planes(self.x, weights, ranges, start)
        self.multiplications += GRADIENT_COST * cost
        if start not in self._alphas:
            self._alphas[start] = self._first_alphas(ranges, start, weights.shape[1])
        return self.graph.planes(self.x, weights, ranges, start, self._alphas[start])

    def _first_alphas(self, ranges: list[Interval], start: int, count: int) -> dict[int, Tensor]:
        """CROWN's own slopes, as variables for each of `count` functions, by the ReLU's place."""
        alphas = {}
        for place, step in enumerate(self.graph.steps[:start]):
            if isinstance(step.operation, ReluLayer):
                default = ReluLayer.default_alpha(ranges[step.inputs[0]])
                alphas[place] = default.repeat_interleave(count, 1).requires_grad_()
        return alphas

    def _narrowed_input(self, place: int, ranges: list[Interval], with_alphas: bool) -> Interval:
        """The range of a step's input, narrowed by backward passes from its unstable entries."""
        (source,) = self.graph.steps[place].inputs
        entries = self._entries_to_narrow(place, ranges)
        if entries.numel() == 0:
            return ranges[source]
        shape = ranges[source].lo.shape
        low = ranges[source].lo.flatten(1)
        high = ranges[source].hi.flatten(1)
        # A pass has one tensor of slopes for all its functions, so with those it is not split.
        chunk_size = entries.shape[1] if with_alphas else self.graph.chunk_size(len(self.x))
        for some in entries.split(chunk_size, dim=1):
            picks = low.new_zeros(*some.shape, low.shape[1]).scatter_(2, some[..., None], 1)
            weights = torch.cat([picks, -picks], 1).unflatten(2, shape[1:])
            height, slope = self._backward(weights, ranges, source, with_alphas)
            bounds, _ = minimize_planes(height, slope, self.ball)
            below_entry, below_negated = bounds.chunk(2, dim=1)
            low = low.scatter(1, some, low.gather(1, some).fmax(below_entry))
            high = high.scatter(1, some, high.gather(1, some).fmin(-below_negated))
        return Interval(low.view(shape), high.view(shape))

    def _entries_to_narrow(self, place: int, ranges: list[Interval]) -> Tensor:
        """Indices into a step's flattened input, [n, entries].

        A row with fewer unstable entries than another is filled up with stable ones.
        """
        if place not in self._narrowed_entries:
            wanted = self.graph.worth_narrowing(place, ranges).flatten(1)
            wanted_first = wanted.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
            self._narrowed_entries[place] = wanted_first[:, : int(wanted.sum(1).max())]
        return self._narrowed_entries[place]


def _ascend(objective: Tensor, alphas: list[Tensor], adam: torch.optim.Adam, rate: float) -> None:
    """One step of Adam, and then back into [0, 1], outside which a slope proves nothing."""
    gradients = torch.autograd.grad(objective, alphas, materialize_grads=True)
    for alpha, gradient in zip(alphas, gradients, strict=True):
        # A chord over a range of no width has no finite gradient. Such a slope stays as it is.
        alpha.grad = gradient.nan_to_num(0.0, 0.0, 0.0)
    adam.param_groups[0]["lr"] = rate
    adam.step()
    for alpha in alphas:
        alpha.detach().clamp_(0, 1)
