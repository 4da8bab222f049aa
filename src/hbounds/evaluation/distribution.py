"""The finite distribution that a model is judged on, and what holds of it for every model."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.core.interval import Interval
from hbounds.core.score_range import ScoreRange
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss, widest
from hbounds.targets.base import ZERO_ONE, Target
from hbounds.theory.minimal_risk import surrogate_minimum
from hbounds.theory.setting import Setting

T = TypeVar("T")
_CHUNK = 2**21  # values in the largest tensor of an evaluation; a GPU takes 8 times as many


@dataclass(frozen=True, eq=False)
class Distribution:
    """Equally weighted points x [n, d] with a target's p, as a set and an adversary meet them."""

    x: Tensor
    p: Tensor
    hypothesis: HypothesisSet
    threat: Threat
    target: Target = ZERO_ONE
    weighted: bool = False  # whether a surrogate takes the target's gains in place of p
    repeats: tuple[float, ...] = ()  # of each class in the balanced error, where this is a fold
    unpooled: Tensor | None = None  # each row's own p, from before identical points were pooled
    room: float = 1.0  # the share of the usual memory that it may take
    _known: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, which does not depend on a model and so is kept."""
        if (key := (function, *arguments)) not in self._known:
            self._known[key] = function(self, *arguments)
        return self._known[key]

    def __getitem__(self, rows: Any) -> "Distribution":
        return replace(self, x=self.x[rows], p=self.p[rows], unpooled=None)

    def to(self, dtype: torch.dtype) -> "Distribution":
        """For models of that precision."""
        return replace(self, x=self.x.to(dtype), threat=self.threat.to(dtype))

    @property
    def outputs(self) -> int:
        return self.target.labels(self.p).shape[1] + len(self.target.actions)

    @cached_property
    def mass(self) -> Tensor:
        """What the surrogate weighs each label by, [n, outputs]."""
        return self.target.mass(self.p, self.weighted)

    @cached_property
    def own_mass(self) -> Tensor:
        """That of each row's own labels."""
        return (
            self.mass if self.unpooled is None else self.target.mass(self.unpooled, self.weighted)
        )

    @cached_property
    def widest(self) -> int:
        """The most labels that have mass at one point."""
        return widest(self.mass)

    @property
    def certain(self) -> bool:
        """Whether at each point only one prediction gains anything."""
        return bool(((self.target.gain(self.p) > 0).sum(-1) <= 1).all())

    def range_at(self, size: Tensor) -> Tensor:
        """s at points of these norms; ∞, which bounds it, if the set declares none."""
        if self.hypothesis.origin_range is None:
            return torch.full_like(size, math.inf)
        return self.hypothesis.score_range(size)

    @cached_property
    def score_range(self) -> Tensor:
        return self.range_at(BALLS[self.threat.norm].size(self.x)[:, 0])

    @cached_property
    def ranges(self) -> ScoreRange:
        constant, over_ball = self.hypothesis.origin_range, Interval.exact(self.score_range)
        if constant is None:
            over_ball = Interval(torch.zeros_like(self.score_range), self.score_range)
        elif self.threat.gamma and math.isfinite(constant):
            over_ball = Interval(*map(self.range_at, self.threat.least_size(self.x)))
        return ScoreRange(over_ball, constant, self.threat.gamma > 0)

    @cached_property
    def least_ranges(self) -> tuple[float, float]:
        """Over the points: the least s(x), and the least s_γ(x) where that is positive."""
        lo, hi = self.ranges.over_ball
        return float(self.score_range.min()), float(lo[hi > 0].min() if hi.any() else 0)

    def setting(self, parameters: Mapping[str, Any]) -> Setting:
        shape = self.outputs, parameters, self.threat.gamma > 0
        ranges = self.hypothesis.origin_range, *self.least_ranges
        return Setting(*shape, *ranges, picks=self.target.picks)

    @cached_property
    def target_minimum(self) -> Interval:
        return self.target.minimum(self.p, self.ranges).numpy()

    def minimum(self, loss: Loss) -> Interval:
        return self.once(_minimum, loss)

    def _rows(self, copies: int, labels: int | None = None) -> int:
        """How many points of one model fit in a fixed memory, with so many copies of each.

        A point also has each label's terms, or without an adversary those of some `labels`.
        """
        width = max(self.x.shape[1], self.hypothesis.width(self.outputs))
        values = max(self.outputs * (labels or self.outputs), width * copies)
        return max(1, int(self.room * _CHUNK * (8 if self.x.is_cuda else 1)) // values)

    def chunks(self, copies: int = 1, labels: int | None = None) -> list[slice]:
        """Of the points."""
        return _slices(len(self.x), self._rows(copies, labels))

    def stacks(self, cells: int, copies: int = 1) -> list[slice]:
        """Of the cells. Where the points need several chunks, each cell is alone."""
        return _slices(cells, max(1, self._rows(copies) // len(self.x)))

    def scores(self, models: Stack) -> Tensor:
        """[cells, n, outputs]."""
        if self.hypothesis.tabular:
            return models.scores(self.x.expand(len(models), -1, -1))
        parts = self.chunks(models.bulk(self.x.shape[1]), 1)
        return torch.cat([models.scores(self.x[r].expand(len(models), -1, -1)) for r in parts], 1)


def _slices(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]


def _minimum(on: Distribution, loss: Loss) -> Interval:
    return surrogate_minimum(loss, on.mass, on.ranges).numpy()
