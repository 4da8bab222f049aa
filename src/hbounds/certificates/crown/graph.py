"""A network as a list of steps, with ranges carried forwards and linear functions backwards.

Step 0 is the perturbed row x + radii·z, and the last step gives the scores. The rules of the single
operations, and the shapes of values and weights, are in operations.py.

`ranges` is interval bound propagation. `planes` is one backward pass of CROWN. It begins with k
functions A·v of one step's value, and applies the backward rules from that step down to step 1.
Weights that reach a step along several paths add up, and so do all the constants b. What is left is
A₀·(x + radii·z) + Σ b. So for every z in the ball that the ranges hold for,

    A·v ≥ height + slope·z,    with height = A₀·x + Σ b, and slope = A₀·radii.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.operations import Operation, dot
from hbounds.core.interval import Interval
from hbounds.hypotheses.norms import BALLS, Ball

# Given the place of a step that is not affine, and the ranges of all the steps before it, a range
# of that step's input which may be narrower.
Narrowing = Callable[[int, list[Interval]], Interval]


@dataclass(frozen=True)
class GraphOptions:
    # How many values, over all the steps, go through together. A CPU is fastest while they fit in
    # its cache, and a GPU needs more to be kept busy.
    cpu_chunk_values: int = 2**20
    gpu_chunk_values: int = 2**24
    # The first layers' exact ranges take a pass for each feature. Past this many values in all,
    # they are left out.
    max_jacobian_values: int = 2**30
    # To read and write a value takes about as long as this many multiplications. Found by timing.
    handling_cost: int = 8


@dataclass(frozen=True)
class GraphStep:
    operation: Operation
    inputs: tuple[int, ...]  # the places of earlier steps in the list
    shape: torch.Size  # of its value, in a batch of one row
    multiplications: int  # about how many it takes for one row


@dataclass(frozen=True)
class LinearForm:
    """k linear functions of the steps' values: constant + Σ weights[place]·(the value there)."""

    weights: Mapping[int, Tensor]  # by a step's place, [n or 1, k, …]
    constant: Tensor  # [n or 1, k]

    @classmethod
    def of_step(cls, place: int, weights: Tensor) -> "LinearForm":
        return cls({place: weights}, weights.new_zeros(weights.shape[:2]))


def minimize_planes(height: Tensor, slope: Tensor, ball: Ball) -> tuple[Tensor, Tensor]:
    """The minimum of height + slope·z over each ball, [n, k], and the z there, [n, k, d].

    Autograd treats that z as a constant, so there is a gradient even where the slope is 0.
    """
    ball_for_each_plane = ball.map(lambda side: side[:, None])
    z = ball_for_each_plane.steepest(-slope.detach())
    return height + (slope * z).sum(-1), z


@dataclass(frozen=True)
class Graph:
    """The steps of one model, and the `norm` and `radii` [d] of the threat that it is under."""

    steps: Sequence[GraphStep]
    norm: float
    radii: Tensor
    options: GraphOptions = GraphOptions()

    @classmethod
    def of(cls, steps: Sequence[GraphStep], threat: Threat, like: Tensor) -> "Graph":
        """For rows of the type, device and last axis of `like`."""
        radii = like.new_ones(like.shape[-1]) if threat.radii is None else threat.radii
        return cls(steps, threat.norm, radii)

    @property
    def last(self) -> int:
        """The place of the step that gives the scores."""
        return len(self.steps) - 1

    def values(self, x: Tensor) -> list[Tensor]:
        """Of every step, at the rows x [n, d]."""
        values = [x[:, None]]
        for step in self.steps[1:]:
            values.append(step.operation(*(values[place] for place in step.inputs)))
        return values

    def ranges(self, x: Tensor, ball: Ball, narrow: Narrowing | None = None) -> list[Interval]:
        """Of every step's value, over the balls around the rows x [n, d]."""
        low, high = ball.box or (-ball.radius, ball.radius)
        ranges = [Interval((x + self.radii * low)[:, None], (x + self.radii * high)[:, None])]
        over_ball = self._leading_ranges(x, ball)
        for place, step in enumerate(self.steps[1:], start=1):
            if narrow is not None and not step.operation.affine:
                ranges[step.inputs[0]] = narrow(place, ranges)
            found = step.operation.interval(*(ranges[source] for source in step.inputs))
            if place in over_ball:
                exact = over_ball[place]
                found = Interval(found.lo.maximum(exact.lo), found.hi.minimum(exact.hi))
            ranges.append(found)
        return ranges

    def of_scores(self, functions: Tensor) -> LinearForm:
        """Functions of the scores, [n or 1, j, c], as a form that a pass can start from."""
        return LinearForm.of_step(self.last, functions[:, :, None])

    def planes(
        self,
        x: Tensor,
        form: LinearForm,
        ranges: Sequence[Interval],
        alphas: Mapping[int, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """One backward pass. It returns the heights [n, k], and the slopes [n or 1, k, d].

        Args:
            x: The rows, [n, d].
            form: The k functions to bound.
            ranges: Of the steps up to the last that the form weighs.
            alphas: By a ReLU's place, its lower slopes. Any other ReLU takes the default.
        """
        for place in range(max(form.weights), 0, -1):
            if place in form.weights:
                input_ranges = [ranges[source] for source in self.steps[place].inputs]
                alpha = alphas.get(place) if alphas else None
                form = self._one_step_back(form, place, input_ranges, alpha)
        return self._plane_in_z(x, form)

    def through_affine_steps(self, form: LinearForm) -> LinearForm:
        """The same functions, in terms of the row and of the steps that are not affine."""
        for place in range(max(form.weights), 0, -1):
            if place in form.weights and self.steps[place].operation.affine:
                form = self._one_step_back(form, place, (), None)
        return form

    def by_intervals(self, x: Tensor, ball: Ball, functions: Tensor) -> Tensor:
        """IBP's lower bounds [n, j] on functions of the scores, [n or 1, j, c].

        As Gowal and others do, it merges each function with the last affine layers. That is
        tighter than to take it of the scores' own ranges. What is left is a sum of terms A·v, and
        with v in [l, u] each is at least max(A, 0)·l + min(A, 0)·u.
        """
        ranges = self.ranges(x, ball)
        form = self.through_affine_steps(self.of_scores(functions))
        lower = form.constant
        if 0 in form.weights:
            lower, _ = minimize_planes(*self._plane_in_z(x, form), ball)
        for place, weights in form.weights.items():
            if place > 0:
                lower = lower + dot(weights.clamp(min=0), ranges[place].lo)
                lower = lower + dot(weights.clamp(max=0), ranges[place].hi)
        return lower

    def _one_step_back(
        self, form: LinearForm, place: int, input_ranges: Sequence[Interval], alpha: Tensor | None
    ) -> LinearForm:
        """A form that is nowhere larger, with that step's inputs in place of its value."""
        step = self.steps[place]
        weights = dict(form.weights)
        on_inputs, constant = step.operation.backward(weights.pop(place), input_ranges, alpha)
        for source, on_input in zip(step.inputs, on_inputs, strict=True):
            weights[source] = weights[source] + on_input if source in weights else on_input
        return LinearForm(weights, form.constant + constant)

    def _plane_in_z(self, x: Tensor, form: LinearForm) -> tuple[Tensor, Tensor]:
        """The form's constant and its term in the row x + radii·z, as heights and slopes."""
        on_row = form.weights[0]
        return form.constant + dot(on_row, x), on_row.flatten(2) * self.radii

    def worth_narrowing(self, place: int, ranges: Sequence[Interval]) -> Tensor:
        """A mask of the entries of a step's input whose ranges a backward pass may usefully narrow.

        They are the unstable ones, unless intervals have lost nothing there. That is so up to the
        first layer that mixes its inputs. And if the input comes straight from a step that is not
        affine, then it is that step's own input which is narrowed.
        """
        step = self.steps[place]
        source = step.inputs[0]
        mixing_layers = [
            earlier
            for earlier in self.steps[: source + 1]
            if earlier.multiplications > earlier.shape.numel()
        ]
        is_exact = source in self.leading and len(mixing_layers) <= 1
        if is_exact or not self.steps[source].operation.affine:
            return torch.zeros_like(ranges[source].lo, dtype=torch.bool)
        return step.operation.unstable(ranges[source])

    @cached_property
    def size(self) -> int:
        """How many values all the steps have for one row."""
        return sum(step.shape.numel() for step in self.steps)

    def chunk_size(self, copies: int) -> int:
        """How many rows or functions go through together, if each takes `copies` of all values."""
        return max(1, self._chunk_values // (copies * self.size))

    @property
    def _chunk_values(self) -> int:
        options = self.options
        return options.gpu_chunk_values if self.radii.is_cuda else options.cpu_chunk_values

    @cached_property
    def pass_costs(self) -> list[int]:
        """For each step, about how many multiplications take one function back to the row."""
        handling = self.options.handling_cost
        costs = [step.multiplications + handling * step.shape.numel() for step in self.steps]
        return list(accumulate(costs))

    @cached_property
    def leading(self) -> list[int]:
        """The places of the steps that are affine functions of the row, from 0 on."""
        places = [0]
        for place, step in enumerate(self.steps):
            if step.operation.affine and all(source in places for source in step.inputs):
                places.append(place)
        return places

    def _leading_ranges(self, x: Tensor, ball: Ball) -> dict[int, Interval]:
        """By place, the ranges of the leading steps over a plain ℓ2 or ℓ1 ball, if that is cheap.

        An entry with the gradient w in z moves by at most γ‖w‖, in the dual norm. Intervals see
        only the box around the ball, which is far larger.
        """
        if ball.order != self.norm or not self._leading_dual_norms:
            return {}
        ranges = {}
        for place, centre in self._leading_values(x).items():
            half_width = ball.radius * self._leading_dual_norms[place]
            ranges[place] = Interval(centre - half_width, centre + half_width)
        return ranges

    def _leading_values(self, x: Tensor) -> dict[int, Tensor]:
        values = {0: x[:, None]}
        for place in self.leading[1:]:
            step = self.steps[place]
            values[place] = step.operation(*(values[source] for source in step.inputs))
        return values

    @cached_property
    def _leading_dual_norms(self) -> dict[int, Tensor]:
        """By place, ‖w‖ for each entry. It is empty under ℓ∞, where the ball is its own box."""
        features = len(self.radii)
        size = sum(self.steps[place].shape.numel() for place in self.leading)
        if math.isinf(self.norm) or features * size > self.options.max_jacobian_values:
            return {}
        dual_order = BALLS[self.norm].dual_order
        at_origin = self._leading_values(torch.zeros_like(self.radii[None]))
        norms = {place: torch.zeros_like(value[0]) for place, value in at_origin.items()}
        coordinates = torch.arange(features, device=self.radii.device)
        for some in coordinates.split(max(1, self._chunk_values // size)):
            unit_moves = self.radii.where(some[:, None] == coordinates, 0.0)
            for place, moved in self._leading_values(unit_moves).items():
                # The norm of the entries so far, put beside the new ones, gives the norm of all.
                entries = torch.cat([norms[place][None], moved - at_origin[place]])
                norms[place] = torch.linalg.vector_norm(entries, dual_order, dim=0)
        return norms
