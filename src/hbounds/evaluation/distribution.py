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
from hbounds.losses.base import Loss, largest_support
from hbounds.targets.base import ZERO_ONE, Target
from hbounds.theory.minimal_risk import surrogate_minimum
from hbounds.theory.setting import Setting

T = TypeVar("T")

# How many values the largest tensor of an evaluation may hold: 16 MB of float64 on a CPU. A GPU
# needs larger batches to be kept busy.
_CPU_VALUES = 2**21
_GPU_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class Distribution:
    """n equally weighted points, with the set, the adversary and the target that judge a model.

    Identical points have been pooled: they share the mean of their labels as their p.
    """

    x: Tensor  # [n, d]
    p: Tensor  # [n, outcomes], as the target takes it
    hypothesis: HypothesisSet
    threat: Threat
    target: Target = ZERO_ONE
    weighted: bool = False  # whether a surrogate takes the target's gains in place of p
    repeats: tuple[float, ...] = ()  # of each class in the balanced error, where this is a fold
    unpooled: Tensor | None = None  # each row's own p, from before identical points were pooled
    room: float = 1.0  # the share of the usual memory that an evaluation may take
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """`function(self, *arguments)`, which does not depend on a model and so is kept."""
        key = (function, *arguments)
        if key not in self._cache:
            self._cache[key] = function(self, *arguments)
        return self._cache[key]

    def __getitem__(self, rows: Any) -> "Distribution":
        return replace(self, x=self.x[rows], p=self.p[rows], unpooled=None)

    def at_most(self, points: int) -> "Distribution":
        """So many evenly spaced points, or fewer."""
        return self[:: math.ceil(len(self.x) / points)]

    def to(self, dtype: torch.dtype) -> "Distribution":
        """For models of that precision. p stays as it is."""
        return replace(self, x=self.x.to(dtype), threat=self.threat.to(dtype))

    @property
    def adversarial(self) -> bool:
        return self.threat.gamma > 0

    # Labels

    @property
    def outputs(self) -> int:
        """How many scores a model has."""
        classes = self.target.labels(self.p).shape[1]
        return classes + len(self.target.actions)

    @cached_property
    def mass(self) -> Tensor:
        """The surrogate's weight on each label, [n, outputs]."""
        return self.target.mass(self.p, self.weighted)

    @cached_property
    def own_mass(self) -> Tensor:
        """The same from each row's own labels, before pooling."""
        if self.unpooled is None:
            return self.mass
        return self.target.mass(self.unpooled, self.weighted)

    @cached_property
    def widest(self) -> int:
        """The most labels that have mass at one point."""
        return largest_support(self.mass)

    @property
    def certain(self) -> bool:
        """Whether at each point only one action gains anything."""
        gaining = (self.target.gain(self.p) > 0).sum(-1)
        return bool((gaining <= 1).all())

    # How far the set's scores range

    def range_at(self, norms: Tensor) -> Tensor:
        """s(x) at points of these norms. If the set declares no range, ∞ bounds it."""
        if self.hypothesis.origin_range is None:
            return torch.full_like(norms, math.inf)
        return self.hypothesis.score_range(norms)

    @cached_property
    def score_range(self) -> Tensor:
        """s(x) at each point, [n]."""
        norms = BALLS[self.threat.norm].size(self.x)[:, 0]
        return self.range_at(norms)

    @cached_property
    def far_range(self) -> Tensor:
        """s at the point of each ball that is farthest from the origin, [n]."""
        return self.range_at(self.threat.greatest_norm(self.x))

    @cached_property
    def ranges(self) -> ScoreRange:
        """s_γ(x) at each point, and s(0)."""
        at_origin = self.hypothesis.origin_range
        if at_origin is None:
            over_ball = Interval(torch.zeros_like(self.score_range), self.score_range)
        elif self.adversarial and math.isfinite(at_origin):
            lower_norm, upper_norm = self.threat.least_norm(self.x)
            over_ball = Interval(self.range_at(lower_norm), self.range_at(upper_norm))
        else:
            over_ball = Interval.exact(self.score_range)
        return ScoreRange(over_ball, at_origin, self.adversarial)

    @cached_property
    def least_range(self) -> float:
        """The least s(x) over the points."""
        return float(self.score_range.min())

    @cached_property
    def least_positive_range(self) -> float:
        """The least s_γ(x) over the points where that may be positive, or 0 if there are none."""
        lower, upper = self.ranges.over_ball
        return float(lower[upper > 0].min()) if upper.any() else 0.0

    def setting(self, parameters: Mapping[str, Any]) -> Setting:
        """What the theorems' conditions ask about, for a loss with these parameters."""
        return Setting(
            classes=self.outputs,
            parameters=parameters,
            adversarial=self.adversarial,
            origin_range=self.hypothesis.origin_range,
            least_range=self.least_range,
            least_positive_range=self.least_positive_range,
            picks=self.target.picks,
        )

    # Minimal conditional risks, as NumPy arrays [n]

    @cached_property
    def target_minimum(self) -> Interval:
        return self.target.minimum(self.p, self.ranges).numpy()

    def minimum(self, loss: Loss) -> Interval:
        return self.once(_minimum, loss)

    # Working within a fixed memory

    def chunks(self, copies: int = 1, labels: int | None = None) -> list[slice]:
        """Runs of points that one model can take at once.

        Each point is held in so many `copies`, and has a term for each pair of an output and one
        of its `labels`, which by default are all.
        """
        return slices(len(self.x), self._points_at_once(copies, labels))

    def stacks(self, cells: int, copies: int = 1) -> list[slice]:
        """Runs of models that can take all points at once. If one cannot, each is alone."""
        models_at_once = self._points_at_once(copies) // len(self.x)
        return slices(cells, max(1, models_at_once))

    def _points_at_once(self, copies: int, labels: int | None = None) -> int:
        width = max(self.x.shape[1], self.hypothesis.width(self.outputs))
        terms = self.outputs * (labels or self.outputs)
        values_per_point = max(terms, width * copies)
        values = self.room * (_GPU_VALUES if self.x.is_cuda else _CPU_VALUES)
        return max(1, int(values) // values_per_point)

    def scores(self, models: Stack) -> Tensor:
        """Each model's at each point, [cells, n, outputs]."""
        x = self.x.expand(len(models), -1, -1)
        if self.hypothesis.tabular:  # a table of scores has no meaning on a part of its points
            return models.scores(x)
        chunks = self.chunks(models.memory_factor(self.x.shape[1]), labels=1)
        return torch.cat([models.scores(x[:, rows]) for rows in chunks], 1)


def slices(count: int, size: int) -> list[slice]:
    """Runs of that `size`, which cover so many items."""
    return [slice(first, first + size) for first in range(0, count, size)]


def _minimum(distribution: Distribution, loss: Loss) -> Interval:
    return surrogate_minimum(loss, distribution.mass, distribution.ranges).numpy()
