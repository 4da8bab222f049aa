"""Many members of one hypothesis set, held as tensors with a leading axis of cells.

Inputs are [cells, n, d] and scores [cells, n, c]. In memory the points run fastest, since sums
over a few classes or features vectorize only that way; any other layout is merely slower.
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

# From a perturbation to the scores there, and a function that carries a slope in the scores back.
Probe = Callable[[Tensor], tuple[Tensor, Callable[[Tensor], Tensor]]]


BUFFER = "buffer:"


def converted(tensor: Tensor, *where: Any) -> Tensor:
    """`tensor.to(*where)`, but counts, indices and masks keep their type."""
    moved = tensor.to(*where)
    return moved if tensor.is_floating_point() else tensor.to(moved.device)


def points_fastest(x: Tensor) -> Tensor:
    return x.mT.contiguous().mT


@dataclass(frozen=True)
class Geometry:
    """What a fresh model is sized to: the classes, and the mean and range of each feature, [d]."""

    classes: int
    rows: int
    centre: Tensor
    extent: Tensor
    image: ImageShape | None = None

    @classmethod
    def of(
        cls, x: Tensor, classes: int, divisor: float = 1.0, image: ImageShape | None = None
    ) -> "Geometry":
        """Of the features x / `divisor`, where x may be bytes."""
        extent, parts = (x.amax(0) - x.amin(0)).double() / divisor, x.split(4096)
        used = sum((part != 0).sum(0, dtype=torch.float64) for part in parts) / len(x)
        if x.is_floating_point():
            mean = x.mean(0)
        else:
            mean = torch.stack([part.double().sum(0) for part in parts]).sum(0) / len(x)
        widest = float(extent.max()) or 1.0
        # A column that barely varies in a sample, like a corner pixel, is given no more weight
        # than its like: only columns of plainly different units are told apart.
        alike = (extent > widest / 20) | (extent == 0) | (used < 0.05)
        return cls(classes, len(x), mean / divisor, extent.masked_fill(alike, widest), image)


class Constraint(NamedTuple):
    """Each of a parameter's rows is in the `ball`. If `centred`, a zero-sum cell's sum to 0."""

    ball: Ball
    centred: bool


@dataclass(frozen=True)
class Stack(Declaring):
    """`zero_sum` says for each cell whether its scores must sum to zero.

    `buffers` are the tensors besides the `parameters` that the scores depend on.
    """

    declarations = ("affine", "probe", "gradients", "favouring", "constraints")
    affine: ClassVar[bool] = False  # it is an `AffineStack`, with the layers worked by hand

    hypothesis: Any
    norm: float
    parameters: dict[str, Tensor]
    zero_sum: tuple[bool, ...]
    buffers: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """One member's starting parameters, in float64 on the CPU."""
        raise NotImplementedError

    @classmethod
    def fresh(
        cls,
        hypothesis: Any,
        norm: float,
        geometry: Geometry,
        seeds: list[int],
        zero_sum: list[bool],
    ) -> Self:
        """Untrained members, each depending on its seed and the shape alone."""
        with torch.device("cpu"):
            generators = {seed: torch.Generator("cpu").manual_seed(seed) for seed in seeds}
            drawn = {s: cls.draw(hypothesis, geometry, generators[s]) for s in generators}
        tensors = {n: torch.stack([drawn[seed][n] for seed in seeds]) for n in drawn[seeds[0]]}
        return cls.of(hypothesis, norm, tensors, zero_sum).exactly_inside()

    @classmethod
    def of(
        cls, hypothesis: Any, norm: float, tensors: dict[str, Tensor], zero_sum: Sequence[bool]
    ) -> Self:
        """From the tensors by name. A buffer's name starts with `BUFFER`."""
        buffers = {n.removeprefix(BUFFER): t for n, t in tensors.items() if n.startswith(BUFFER)}
        parameters = {n: t for n, t in tensors.items() if not n.startswith(BUFFER)}
        return cls(hypothesis, norm, parameters, tuple(zero_sum), buffers)

    def tensors(self) -> dict[str, Tensor]:
        """The inverse of `of`."""
        return self.parameters | {BUFFER + name: t for name, t in self.buffers.items()}

    @classmethod
    def favouring(
        cls, hypothesis: Any, norm: float, x: Tensor, own: Tensor
    ) -> dict[str, Tensor] | None:
        """A member that favours the labels marked in `own` [c] around x [d], if any member does."""
        return None

    def scores(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def function(self, features: int) -> Callable[[dict[str, Tensor], Tensor], Tensor]:
        """From one member's tensors and rows [n, d] to their scores, with no state of its own."""

        def scores(tensors: dict[str, Tensor], x: Tensor) -> Tensor:
            stacked = {name: tensor[None] for name, tensor in tensors.items()}
            return self.of(self.hypothesis, self.norm, stacked, [False]).scores(x[None])[0]

        return scores

    def bulk(self, features: int) -> int:
        """How many times the usual memory a row takes."""
        return 1

    def project_(self) -> None:
        """Bring every member back into the set."""

    def constraints(self) -> dict[str, Constraint] | None:
        """By parameter, all that `project_` enforces and a risk can feel, if that is known."""
        return None

    def probe(self, x: Tensor, radii: Tensor | None) -> Probe:
        """The models at x + radii·z, as a function of z."""

        def at(z: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            with torch.enable_grad():
                z = z.detach().requires_grad_()
                scores = self.scores(x + (z if radii is None else radii * z))

            def back(slope: Tensor) -> Tensor:
                """Where a network has no slope, or a NaN one, an attack stays put."""
                if not scores.requires_grad:
                    return torch.zeros_like(z)
                (found,) = torch.autograd.grad(scores, z, slope, materialize_grads=True)
                return found.nan_to_num(0.0)

            return scores.detach(), back

        return at

    def gradients(self, x: Tensor, slope: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
        """The gradients, summed over the points, of a loss with this `slope` in the scores."""
        with torch.enable_grad():
            leaves = {name: p.detach().requires_grad_() for name, p in self.parameters.items()}
            scores = replace(self, parameters=leaves).scores(x)
        score_gradients = slope(scores.detach())
        found = torch.autograd.grad(
            scores, [*leaves.values()], score_gradients, materialize_grads=True
        )
        return dict(zip(leaves, found, strict=True))

    @classmethod
    def default_rate(cls, hypothesis: Any, features: int) -> float:
        """Adam's peak learning rate."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.zero_sum)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        changed = {name: change(tensor) for name, tensor in self.tensors().items()}
        return self.of(self.hypothesis, self.norm, changed, self.zero_sum)

    def __getitem__(self, cells: int | slice | list[int]) -> Self:
        """Some of the cells, as a stack. Unless they are listed, it shares the whole's tensors."""
        cells = slice(cells, cells + 1) if isinstance(cells, int) else cells
        flags = np.array(self.zero_sum)[cells].tolist()
        return replace(self._map(lambda t: t[cells]), zero_sum=tuple(flags))

    def __iter__(self) -> Iterator[Self]:
        return (self[cell] for cell in range(len(self)))

    def joined(self, *others: Self) -> Self:
        stacks = [stack.tensors() for stack in (self, *others)]
        tensors = {name: torch.cat([each[name] for each in stacks]) for name in stacks[0]}
        zero_sum = [flag for stack in (self, *others) for flag in stack.zero_sum]
        return self.of(self.hypothesis, self.norm, tensors, zero_sum)

    def to(self, *where: Any) -> Self:
        """A copy with another dtype or on another device."""
        return self._map(lambda tensor: converted(tensor, *where).clone())

    def exactly_inside(self) -> Self:
        """A float64 copy that is in the set to float64 rounding, as verdicts need."""
        precise = self.to(torch.float64)
        precise.project_()
        return precise
