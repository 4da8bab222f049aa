"""A calibration curve as plain values, which can be stored and read without PyTorch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

MAX_CLASSES = 100
# Below this target regret, a consistent loss's t² or t⁴ could pass for zero.
LEAST_FLOOR = 0.02
_NEAR_ZERO = 0.02


@dataclass(frozen=True)
class Point:
    """Under `p`, `scores` mispredict by `target_regret` or more, at that surrogate regret."""

    target_regret: float
    surrogate_regret: float
    p: tuple[float, ...]
    scores: tuple[float, ...]
    certified: bool = True  # C* had a lower end, so the surrogate regret is not too low
    best_scores: tuple[float, ...] = ()  # the least risky found, whatever they predict
    doubt: float = 0.0  # how much higher the regret may be, where a numerical C* was still moving


@dataclass(frozen=True)
class Curve:
    """The least surrogate regret found for each target regret t, in rising order of t.

    `envelope` is the greatest convex function through the origin and under the points: the best Ψ.
    Near 0 the curve grows as t to the `exponent`, unless it stays at 0 up to a positive `floor`.
    """

    points: tuple[Point, ...]
    envelope: tuple[float, ...]
    exponent: float | None
    floor: float
    certified: bool

    @classmethod
    def through(cls, found: Iterable[Point]) -> "Curve":
        """The curve under all the points `found`, each of which also serves every smaller t."""
        kept: list[Point] = []
        for point in sorted(found, key=lambda x: (-x.target_regret, x.surrogate_regret)):
            if kept and kept[-1].target_regret == point.target_regret:
                continue
            if kept and kept[-1].surrogate_regret < point.surrogate_regret:
                point = replace(kept[-1], target_regret=point.target_regret)
            kept.append(point)
        points = tuple(reversed(kept))
        floor = max((x.target_regret for x in points if x.surrogate_regret == 0), default=0.0)
        floor = floor if floor >= LEAST_FLOOR else 0.0
        exponent = None if floor else _exponent(points)
        return cls(points, _envelope(points), exponent, floor, all(x.certified for x in points))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Curve":
        """The inverse of `dataclasses.asdict`, also after a passage through JSON."""
        points = tuple(
            Point(**{**x, **{key: tuple(x[key]) for key in ("p", "scores", "best_scores")}})
            for x in stored["points"]
        )
        return cls(**{**stored, "points": points, "envelope": tuple(stored["envelope"])})


def _envelope(points: Sequence[Point]) -> tuple[float, ...]:
    """At each t, the lowest chord between a point on its left and one on its right."""
    t = np.array([0.0, *(x.target_regret for x in points)])
    r = np.array([0.0, *(x.surrogate_regret for x in points)])
    values = []
    for i in range(1, len(t)):
        share = (t[i] - t[:i, None]) / (t[i:] - t[:i, None])
        values.append(float(((1 - share) * r[:i, None] + share * r[i:]).min()))
    return tuple(values)


def _exponent(points: Sequence[Point]) -> float | None:
    """The median slope on logarithmic axes, which one point lost in rounding does not move."""
    small = _NEAR_ZERO * max(1.0, points[-1].target_regret)
    near = [x for x in points if x.target_regret <= small and x.surrogate_regret > 0]
    slopes = [
        math.log(b.surrogate_regret / a.surrogate_regret)
        / math.log(b.target_regret / a.target_regret)
        for a, b in pairwise(near)
    ]
    return float(np.median(slopes)) if slopes else None
