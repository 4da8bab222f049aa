"""A stack: many members of one hypothesis set, held as tensors with a leading axis of cells.

One small model leaves a processor idle between calls, so the cells are trained and attacked
together, in one batched program. With n points, d features and c classes, the shapes are:

    x          [cells, n, d]
    scores     [cells, n, c]
    parameter  [cells, ...]

A new kind of model subclasses `Stack`, and gives `draw`, `scores`, `project_` and `default_rate`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from hbounds.core.declarations import Declaring
from hbounds.hypotheses.images import ImageShape
from hbounds.hypotheses.norms import Ball

# From a gradient in a function's output to the gradient in its input: a vector-Jacobian product.
Backward = Callable[[Tensor], Tensor]
# From a perturbation [cells, n, d] to the scores there, and the backward pass to the perturbation.
ScoresWithBackward = Callable[[Tensor], tuple[Tensor, Backward]]

BUFFER = "buffer:"  # what a buffer's name starts with, among all of a stack's tensors

# A feature that barely varies in a sample, like a corner pixel, must not get huge weights. So it is
# taken to have units of its own only if its range is this many times smaller than the largest, and
# it is nonzero in at least this share of the rows. Both are rules of thumb.
_OTHER_UNITS_RATIO = 20
_LEAST_NONZERO_SHARE = 0.05
_ROWS_AT_ONCE = 4096  # so that a dataset of bytes is never held whole in float64


def converted(tensor: Tensor, *where: Any) -> Tensor:
    """`tensor.to(*where)`, but counts, indices and masks keep their dtype."""
    moved = tensor.to(*where)
    if tensor.is_floating_point():
        return moved
    return tensor.to(moved.device)


def points_fastest(x: Tensor) -> Tensor:
    """The same values [..., n, k], stored with the n points next to each other in memory.

    A sum or a maximum over a few classes or features vectorizes only in that layout, which halves
    the time of a training step. Operations pass it on to their results. Any other layout gives
    the same values, more slowly.
    """
    return x.mT.contiguous().mT


@dataclass(frozen=True)
class Geometry:
    """What a fresh model is sized to.

    Attributes:
        classes: the number of scores.
        rows: the number of training rows.
        centre: each feature's mean, [d].
        extent: each feature's range, [d]. Those that seem to share units all get the largest.
        image: how a row folds into an image, if it does.
    """

    classes: int
    rows: int
    centre: Tensor
    extent: Tensor
    image: ImageShape | None = None

    @property
    def features(self) -> int:
        return len(self.centre)

    @classmethod
    def of(
        cls, x: Tensor, classes: int, divisor: float = 1.0, image: ImageShape | None = None
    ) -> "Geometry":
        """The geometry of the features x/divisor, where x [n, d] may be bytes."""
        blocks = x.split(_ROWS_AT_ONCE)
        if x.is_floating_point():
            mean = x.mean(0)
        else:
            mean = torch.stack([block.double().sum(0) for block in blocks]).sum(0) / len(x)

        ranges = (x.amax(0) - x.amin(0)).double() / divisor
        largest_range = float(ranges.max()) or 1.0
        nonzero_rows = sum((block != 0).sum(0, dtype=torch.float64) for block in blocks)
        is_narrow = (ranges > 0) & (ranges <= largest_range / _OTHER_UNITS_RATIO)
        has_own_units = is_narrow & (nonzero_rows / len(x) >= _LEAST_NONZERO_SHARE)
        extent = ranges.where(has_own_units, largest_range)
        return cls(classes, len(x), mean / divisor, extent, image)


class Constraint(NamedTuple):
    """What a set asks of one parameter, seen as rows [cells, k, ·]."""

    ball: Ball  # which holds each row
    centred: bool  # whether the rows of a zero-sum cell must add up to 0


@dataclass(frozen=True)
class Stack(Declaring):
    """Members of one set, one for each cell. It can be indexed and iterated like a list of them.

    Attributes:
        hypothesis: the `HypothesisSet`.
        norm: the p of the ℓp norm on the inputs. Weights are bounded in its dual norm.
        parameters: what training changes, by name.
        zero_sum: for each cell, whether its scores must sum to zero.
        buffers: any other tensors that the scores depend on, by name.
        affine: whether it is an `AffineStack`, whose gradients need no autograd.
    """

    declarations = ("affine", "perturbed_scores", "gradients", "favouring", "constraints")
    affine: ClassVar[bool] = False

    hypothesis: Any
    norm: float
    parameters: dict[str, Tensor]
    zero_sum: tuple[bool, ...]
    buffers: dict[str, Tensor] = field(default_factory=dict)

    # What every kind of model gives.

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """One member's starting tensors, without the axis of cells, in float64 on the CPU."""
        raise NotImplementedError

    def scores(self, x: Tensor) -> Tensor:
        """Each cell's scores at its own points: [cells, n, d] -> [cells, n, c]."""
        raise NotImplementedError

    def project_(self) -> None:
        """Bring every member back into the set, in place."""

    @classmethod
    def default_rate(cls, hypothesis: Any, geometry: Geometry) -> float:
        """Adam's peak learning rate, for a loss whose `scale` is 1."""
        raise NotImplementedError

    # What a kind of model may give, in place of these defaults.

    def constraints(self) -> dict[str, Constraint] | None:
        """For each parameter, all that `project_` enforces and a risk can feel; None if unknown."""
        return None

    @classmethod
    def favouring(
        cls, hypothesis: Any, norm: float, x: Tensor, favoured: Tensor
    ) -> dict[str, Tensor] | None:
        """A member that scores some labels above the rest around x [d], if any member does.

        `favoured` [c] is 1 at those labels, and 0 elsewhere. The result is as `draw`'s, or None if
        no such construction is known.
        """
        return None

    def memory_factor(self, features: int) -> int:
        """By what factor a row takes more memory than the set's `width` suggests."""
        return 1

    def perturbed_scores(self, x: Tensor, radii: Tensor | None) -> ScoresWithBackward:
        """The function z ↦ scores(x + radii·z) with its backward pass, as an attack needs it.

        `radii` [d] scales each feature's perturbation, and None stands for 1.
        """

        def forward(z: Tensor) -> tuple[Tensor, Backward]:
            with torch.enable_grad():
                leaf = z.detach().requires_grad_()
                perturbation = leaf if radii is None else radii * leaf
                scores = self.scores(x + perturbation)

            def backward(score_gradient: Tensor) -> Tensor:
                # Where a network has no gradient, or a NaN one, an attack stays put.
                if not scores.requires_grad:
                    return torch.zeros_like(leaf)
                (gradient,) = torch.autograd.grad(
                    scores, leaf, score_gradient, materialize_grads=True
                )
                return gradient.nan_to_num(0.0)

            return scores.detach(), backward

        return forward

    def gradients(self, x: Tensor, loss_gradient: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """A loss's gradient in each parameter, summed over the points.

        `loss_gradient` maps the scores at x to the loss's gradient in them.
        """
        with torch.enable_grad():
            leaves = {
                name: parameter.detach().requires_grad_()
                for name, parameter in self.parameters.items()
            }
            scores = replace(self, parameters=leaves).scores(x)
        score_gradient = loss_gradient(scores.detach())
        gradients = torch.autograd.grad(
            scores, list(leaves.values()), score_gradient, materialize_grads=True
        )
        return dict(zip(leaves, gradients, strict=True))

    def function(self, features: int) -> Callable[[dict[str, Tensor], Tensor], Tensor]:
        """A pure function to trace, from one member's tensors and rows [n, d] to its scores."""

        def scores(tensors: dict[str, Tensor], x: Tensor) -> Tensor:
            member = self.of_one(self.hypothesis, self.norm, tensors)
            return member.scores(x[None])[0]

        return scores

    # Making stacks, and taking them apart.

    @classmethod
    def of(
        cls, hypothesis: Any, norm: float, tensors: dict[str, Tensor], zero_sum: Sequence[bool]
    ) -> Self:
        """The stack of these tensors, among which a buffer's name starts with `BUFFER`."""
        parameters = {}
        buffers = {}
        for name, tensor in tensors.items():
            if name.startswith(BUFFER):
                buffers[name.removeprefix(BUFFER)] = tensor
            else:
                parameters[name] = tensor
        return cls(hypothesis, norm, parameters, tuple(zero_sum), buffers)

    @classmethod
    def of_one(
        cls, hypothesis: Any, norm: float, tensors: dict[str, Tensor], zero_sum: bool = False
    ) -> Self:
        """The stack of one member, from tensors without the axis of cells."""
        stacked = {name: tensor[None] for name, tensor in tensors.items()}
        return cls.of(hypothesis, norm, stacked, [zero_sum])

    @classmethod
    def fresh(
        cls,
        hypothesis: Any,
        norm: float,
        geometry: Geometry,
        seeds: list[int],
        zero_sum: list[bool],
    ) -> Self:
        """Untrained members, each of which depends on its seed and the geometry alone."""
        drawn = {}
        with torch.device("cpu"):
            for seed in dict.fromkeys(seeds):
                generator = torch.Generator("cpu").manual_seed(seed)
                drawn[seed] = cls.draw(hypothesis, geometry, generator)
        members = [drawn[seed] for seed in seeds]
        tensors = {name: torch.stack([member[name] for member in members]) for name in members[0]}
        return cls.of(hypothesis, norm, tensors, zero_sum).exactly_inside()

    def tensors(self) -> dict[str, Tensor]:
        """The parameters and the buffers, named as `of` takes them."""
        buffers = {BUFFER + name: buffer for name, buffer in self.buffers.items()}
        return self.parameters | buffers

    def __len__(self) -> int:
        return len(self.zero_sum)

    def __getitem__(self, cells: int | slice | list[int]) -> Self:
        """Some of the cells, as a stack. A list copies their tensors; the others share them."""
        if isinstance(cells, int):
            cells = slice(cells, cells + 1)
        tensors = {name: tensor[cells] for name, tensor in self.tensors().items()}
        zero_sum = np.array(self.zero_sum)[cells].tolist()
        return self.of(self.hypothesis, self.norm, tensors, zero_sum)

    def __iter__(self) -> Iterator[Self]:
        return (self[cell] for cell in range(len(self)))

    def joined(self, *others: Self) -> Self:
        """A new stack of these cells, followed by those of the `others`."""
        stacks = (self, *others)
        parts = [stack.tensors() for stack in stacks]
        tensors = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        zero_sum = [flag for stack in stacks for flag in stack.zero_sum]
        return self.of(self.hypothesis, self.norm, tensors, zero_sum)

    def to(self, *where: Any) -> Self:
        """A copy with the dtype or the device that `Tensor.to` would give. It shares no tensor."""
        tensors = {
            name: converted(tensor, *where).clone() for name, tensor in self.tensors().items()
        }
        return self.of(self.hypothesis, self.norm, tensors, self.zero_sum)

    def is_finite(self) -> bool:
        """Whether every parameter is, as after a training that did not diverge."""
        return all(parameter.isfinite().all() for parameter in self.parameters.values())

    def exactly_inside(self) -> Self:
        """A float64 copy that is in the set to float64 rounding, as verdicts need."""
        precise = self.to(torch.float64)
        precise.project_()
        return precise
