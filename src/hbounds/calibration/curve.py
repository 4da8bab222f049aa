"""A calibration curve as plain values, which can be stored and read without PyTorch.

The curve gives, for each target regret t, the least surrogate regret r of any scores that
mispredict by t or more. It is the calibration function of Steinwart ("How to compare different
loss functions and their risks", 2007). Records store these classes under their field names.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

MAX_CLASSES = 100
# Below this target regret, a consistent loss's r = t² or t⁴ could pass for zero.
LEAST_FLOOR = 0.02
# The exponent is read from the target regrets up to this share of their range.
_NEAR_ZERO = 0.02


@dataclass(frozen=True)
class Point:
    """A label distribution and a score vector, with their two regrets.

    Attributes:
        target_regret: t. The scores mispredict by this much or more.
        surrogate_regret: r, the scores' conditional risk less C*.
        p: the labels' probabilities, followed by any experts' chances of being right.
        scores: one for each label and further action.
        certified: whether C* was known from below, so that r is not too low.
        best_scores: the least risky scores that were found, whatever they predict.
        doubt: how much higher r may be, where a numerical C* may lie at infinite scores.
    """

    target_regret: float
    surrogate_regret: float
    p: tuple[float, ...]
    scores: tuple[float, ...]
    certified: bool = True
    best_scores: tuple[float, ...] = ()
    doubt: float = 0.0


@dataclass(frozen=True)
class Curve:
    """The least surrogate regret found for each target regret.

    Attributes:
        points: in rising order of t.
        envelope: at each point's t, the greatest convex function that passes through the origin
            and under the points. It is the best Ψ.
        exponent: near 0, r grows as t to this power. It is None where there is a floor.
        floor: the largest t at which r = 0. A loss with a positive floor is inconsistent.
        certified: whether every point is.
    """

    points: tuple[Point, ...]
    envelope: tuple[float, ...]
    exponent: float | None
    floor: float
    certified: bool

    @classmethod
    def through(cls, found: Iterable[Point]) -> "Curve":
        """The curve under all the points `found`."""
        points = _running_minimum(found)
        floor = _floor(points)
        return cls(
            points=points,
            envelope=_convex_envelope(points),
            exponent=None if floor else _exponent(points),
            floor=floor,
            certified=all(point.certified for point in points),
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Curve":
        """The inverse of `dataclasses.asdict`, also after JSON has turned its tuples into lists."""
        points = tuple(Point(**_with_tuples(point)) for point in stored["points"])
        values: dict[str, Any] = _with_tuples(stored) | {"points": points}
        return cls(**values)


def _with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
    }


def _running_minimum(found: Iterable[Point]) -> tuple[Point, ...]:
    """For each t, in rising order, the point of least r among those that reach t or more."""
    from_the_right = sorted(found, key=lambda point: (-point.target_regret, point.surrogate_regret))
    kept = from_the_right[:1]
    for point in from_the_right[1:]:
        last = kept[-1]
        if point.target_regret == last.target_regret:
            continue
        if last.surrogate_regret < point.surrogate_regret:
            kept.append(replace(last, target_regret=point.target_regret))
        else:
            kept.append(point)
    return tuple(reversed(kept))


def _floor(points: Sequence[Point]) -> float:
    costless = [point.target_regret for point in points if point.surrogate_regret == 0]
    floor = max(costless, default=0.0)
    return floor if floor >= LEAST_FLOOR else 0.0


def _convex_envelope(points: Sequence[Point]) -> tuple[float, ...]:
    """At each t, the lowest chord from a point on its left to itself or to one on its right."""
    t = np.array([0.0, *(point.target_regret for point in points)])
    r = np.array([0.0, *(point.surrogate_regret for point in points)])
    envelope = []
    for i in range(1, len(t)):
        left_t = t[:i, None]
        left_r = r[:i, None]
        share = (t[i] - left_t) / (t[i:] - left_t)  # [left, right]
        chords = (1 - share) * left_r + share * r[i:]
        envelope.append(float(chords.min()))
    return tuple(envelope)


def _exponent(points: Sequence[Point]) -> float | None:
    """The median slope of log r against log t near 0, which one inexact point does not move."""
    limit = _NEAR_ZERO * max(1.0, points[-1].target_regret)
    near = [
        point for point in points if point.target_regret <= limit and point.surrogate_regret > 0
    ]
    slopes = []
    for left, right in pairwise(near):
        rise = math.log(right.surrogate_regret / left.surrogate_regret)
        run = math.log(right.target_regret / left.target_regret)
        slopes.append(rise / run)
    return float(np.median(slopes)) if slopes else None
