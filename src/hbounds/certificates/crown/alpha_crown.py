"""α-CROWN (Xu and others, 2021), for a graph around a few rows.

It treats the slopes α of the lines below the unstable ReLUs as variables, and raises CROWN's bound
by projected gradient ascent. Each function of each pass has slopes of its own. Every α in [0, 1]
gives a sound bound, so we keep the best that any iteration gave.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.certificates.crown.graph import minimize_planes
from hbounds.certificates.crown.narrowing import Narrower, indices_of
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
    # A search with no goal ends at an iteration that adds less than this share to its gain. With a
    # goal it goes on, since the last little gain may be the one that proves a margin.
    least_progress: float = 0.05


class AlphaCrown:
    """It starts from CROWN's `ranges`, over the balls around the rows x [n, d]."""

    def __init__(
        self,
        narrower: Narrower,
        x: Tensor,
        ball: Ball,
        ranges: list[Interval],
        options: AlphaOptions,
    ) -> None:
        self.narrower = narrower
        self.graph = narrower.graph
        self.x = x
        self.ball = ball
        self.ranges = ranges
        self.options = options
        self.multiplications = 0  # about how many it has made so far
        # By the place of the step that a pass bounds the input of, and then by that of a ReLU: α,
        # [n, functions, …]. The last pass has the place after the last step.
        self._alphas: dict[int, dict[int, Tensor]] = {}

    def optimize(self, functions: Tensor, goals: Tensor, jointly: bool) -> tuple[Tensor, Tensor]:
        """Bounds [n, j] on functions of the scores [n, j, c], and a z [n, j, d] where each is low.

        It stops once every bound is above its goal [n, j], which is ∞ if it has none. It improves
        the slopes of the last pass, and if `jointly`, those of the passes that give the ranges too.
        That costs far more, since the ranges are narrowed again in every iteration.
        """
        with torch.enable_grad():
            lower, z = self._differentiable_bounds(functions, jointly)
            first = lower.detach()
            best = first
            alphas = [alpha for of_pass in self._alphas.values() for alpha in of_pass.values()]
            if not alphas:
                return best, z
            # The gradients may be of any size, so Adam's ε is made too small to matter.
            epsilon = torch.finfo(lower.dtype).tiny
            betas = (self.options.momentum, 0.999)
            adam = torch.optim.Adam(alphas, betas=betas, eps=epsilon, maximize=True)
            has_no_goal = goals.isposinf()
            for iteration in range(self.options.iterations):
                if (best > goals).all() or not lower.requires_grad:
                    break
                rate = self.options.learning_rate * self.options.decay**iteration
                _ascend(lower[best <= goals].sum(), alphas, adam, rate)
                lower, z = self._differentiable_bounds(functions, jointly)
                previous = best
                best = best.fmax(lower.detach())
                last_gain = (best - previous)[has_no_goal].sum()
                whole_gain = (best - first)[has_no_goal].sum()
                if last_gain < self.options.least_progress * whole_gain:
                    break
        return best, z

    def _differentiable_bounds(self, functions: Tensor, jointly: bool) -> tuple[Tensor, Tensor]:
        """The bounds that the present slopes give, and the z where their planes are lowest."""
        ranges = self.ranges
        if jointly:
            ranges = self.graph.ranges(self.x, self.ball, self._narrowed_input)
        passes = functions.shape[0] * functions.shape[1]
        self.multiplications += GRADIENT_COST * passes * self.graph.pass_costs[-1]
        alphas = self._alphas_of(len(self.graph.steps), functions.shape[1])
        planes = self.graph.planes(self.x, self.graph.of_scores(functions), ranges, alphas)
        return minimize_planes(*planes, self.ball)

    def _narrowed_input(self, place: int, so_far: list[Interval]) -> Interval:
        """CROWN's range of a step's input, with the ends that it left loose narrowed again.

        `so_far` has this iteration's ranges of the earlier steps. The input's is from intervals.
        """
        (source,) = self.graph.steps[place].inputs
        by_crown = self.ranges[source]
        ends = indices_of(self.narrower.loose_ends(place, self.ranges))
        if ends.numel() == 0:
            return by_crown
        self.multiplications += GRADIENT_COST * ends.numel() * self.narrower.pass_cost(source)

        # A loose end starts from the intervals. Behind CROWN's own end it would have no gradient.
        is_loose = self.graph.worth_narrowing(place, self.ranges)
        low = so_far[source].lo.where(is_loose, by_crown.lo)
        high = so_far[source].hi.where(is_loose, by_crown.hi)
        to_narrow = [*so_far[:source], Interval(low, high)]
        alphas = self._alphas_of(place, ends.shape[1])
        return self.narrower.narrowed(self.x, self.ball, to_narrow, source, ends, alphas)

    def _alphas_of(self, place: int, count: int) -> dict[int, Tensor]:
        """For `count` functions, of each ReLU before a place. They start as CROWN's own slopes."""
        if place not in self._alphas:
            self._alphas[place] = {}
            for earlier, step in enumerate(self.graph.steps[:place]):
                if isinstance(step.operation, ReluLayer):
                    default = ReluLayer.default_alpha(self.ranges[step.inputs[0]])
                    self._alphas[place][earlier] = default.repeat_interleave(count, 1)
                    self._alphas[place][earlier].requires_grad_()
        return self._alphas[place]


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
