"""Ranges forwards and linear functions backwards, through steps of any kind."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.operations import dot
from hbounds.certificates.crown.tracing import Step
from hbounds.core.interval import Interval
from hbounds.hypotheses.norms import BALLS, Ball

CHUNK = 2**22  # values of all steps, for the rows and functions that go through together
_MOST_JACOBIAN = 2**30  # values
_HANDLING = 8  # a value that is read and written costs about so many multiplications

# From a step's place and the ranges up to it, a range of its value that may be narrower.
Refinement = Callable[[int, list[Interval]], Interval]


def lowest(height: Tensor, slope: Tensor, ball: Ball) -> tuple[Tensor, Tensor]:
    """Each plane's least value, which has a gradient even where the slope is 0; and its z."""
    z = ball.take((slice(None), None)).steepest(-slope.detach())
    return height + (slope * z).sum(-1), z


@dataclass(frozen=True)
class Graph:
    """A model at x + radii·z, for x [n, d] and z in each row's ball, of this `norm`."""

    steps: Sequence[Step]
    norm: float
    radii: Tensor

    @classmethod
    def of(cls, steps: Sequence[Step], threat: Threat, like: Tensor) -> "Graph":
        ones = like.new_ones(like.shape[-1])
        return cls(steps, threat.norm, ones if threat.radii is None else threat.radii)

    def values(self, x: Tensor) -> list[Tensor]:
        found = [x[:, None]]
        for step in self.steps[1:]:
            found.append(step.operation(*(found[place] for place in step.inputs)))
        return found

    @cached_property
    def size(self) -> int:
        """The values of all steps, for one row."""
        return sum(step.shape.numel() for step in self.steps)

    @cached_property
    def costs(self) -> list[int]:
        """About how many multiplications take a function from each step back to the row."""
        own = [step.products + _HANDLING * step.shape.numel() for step in self.steps]
        return [sum(own[: place + 1]) for place in range(len(own))]

    @cached_property
    def leading(self) -> set[int]:
        """The steps that are affine functions of the row."""
        found = {0}
        for place, step in enumerate(self.steps):
            if step.operation.affine and found.issuperset(step.inputs):
                found.add(place)
        return found

    def _leading_values(self, x: Tensor) -> dict[int, Tensor]:
        found = {0: x[:, None]}
        for place in sorted(self.leading - {0}):
            found[place] = self.steps[place].operation(
                *(found[i] for i in self.steps[place].inputs)
            )
        return found

    @cached_property
    def _dual_norms(self) -> dict[int, Tensor]:
        """Of each leading value's weights. An ℓ2 or ℓ1 ball is far smaller than its box."""
        features, size = len(self.radii), sum(self.steps[i].shape.numel() for i in self.leading)
        if math.isinf(self.norm) or features * size > _MOST_JACOBIAN:
            return {}
        dual, origin = (
            BALLS[BALLS[self.norm].dual_order],
            self._leading_values(0 * self.radii[None]),
        )
        axes = torch.arange(features, device=self.radii.device)
        found = {place: torch.zeros_like(value[0]) for place, value in origin.items()}
        for some in axes.split(max(1, CHUNK // size)):
            for place, moved in self._leading_values((some[:, None] == axes) * self.radii).items():
                parts = torch.cat([found[place][None], moved - origin[place]])
                found[place] = torch.linalg.vector_norm(parts, dual.order, 0)
        return found

    def loose(self, place: int, ranges: Sequence[Interval]) -> Tensor:
        """The inputs of a step for which a backward pass may give a range that it gains by."""
        step, given = self.steps[place], ranges[below := self.steps[place].inputs[0]]
        # Intervals are exact through the first layer that mixes its inputs.
        mixing = sum(one.products > one.shape.numel() for one in self.steps[: below + 1])
        gains = self.steps[below].operation.affine and (mixing > 1 or below not in self.leading)
        found = step.operation.loose(given) if gains else None
        return torch.zeros_like(given.lo, dtype=torch.bool) if found is None else found

    def ranges(self, x: Tensor, ball: Ball, refine: Refinement | None = None) -> list[Interval]:
        """Of every step's value. `refine` is asked before a step that is not affine."""
        box = ball.box or (-ball.radius, ball.radius)
        found = [Interval(*((x + self.radii * side)[:, None] for side in box))]
        centres = self._leading_values(x) if self._dual_norms and ball.order == self.norm else {}
        for place, step in enumerate(self.steps[1:], 1):
            if refine and not step.operation.affine:
                found[step.inputs[0]] = refine(place, found)
            lo, hi = step.operation.interval(*(found[i] for i in step.inputs))
            if place in centres:
                reach = ball.radius * self._dual_norms[place]
                lo, hi = lo.maximum(centres[place] - reach), hi.minimum(centres[place] + reach)
            found.append(Interval(lo, hi))
        return found

    def planes(
        self,
        x: Tensor,
        weights: Tensor,
        ranges: Sequence[Interval],
        start: int = -1,
        slopes: Mapping[int, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Below the functions of the step at `start`: their heights at z = 0, and slopes in z.

        Without `slopes` it goes back only through affine steps, and takes the others' ranges.
        """
        start = start % len(self.steps)
        pending, height = {start: weights}, x.new_zeros(len(x), weights.shape[1])
        for place in range(start, 0, -1):
            if (above := pending.pop(place, None)) is None:
                continue
            if slopes is None and not self.steps[place].operation.affine:
                lo, hi = ranges[place]
                height = height + dot(above.clamp(min=0), lo) + dot(above.clamp(max=0), hi)
                continue
            inputs, own = self.steps[place].inputs, (slopes or {}).get(place)
            parts, lift = self.steps[place].operation.backward(
                above, [ranges[i] for i in inputs], own
            )
            height = height + lift
            for below, part in zip(inputs, parts, strict=True):
                pending[below] = pending[below] + part if below in pending else part
        if 0 not in pending:
            return height, x.new_zeros(1, 1, x.shape[1]).expand(1, weights.shape[1], -1)
        return height + dot(pending[0], x), pending[0].flatten(2) * self.radii

    def by_intervals(self, x: Tensor, ball: Ball, functions: Tensor) -> Tensor:
        """Lower ends of functions of the scores [n or 1, j, c], merged with the last layer."""
        height, slope = self.planes(x, functions[:, :, None], self.ranges(x, ball))
        return lowest(height, slope, ball)[0] if self.ends_in_the_row else height

    @cached_property
    def ends_in_the_row(self) -> bool:
        """Whether affine steps alone lead from the row to the scores."""
        reached = {0}
        for place, step in enumerate(self.steps):
            if step.operation.affine and reached.intersection(step.inputs):
                reached.add(place)
        return len(self.steps) - 1 in reached
