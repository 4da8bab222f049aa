"""The range of the scores that a hypothesis set's members take at each point."""

from dataclasses import dataclass

from hbounds.core.interval import Interval


@dataclass(frozen=True)
class ScoreRange:
    """At a point x, the members' scores fill the box [−s(x), s(x)]^c. This holds s for n points.

    Attributes:
        over_ball: s_γ(x), [n]: the value of s at the point of x's perturbation set that is nearest
            the origin. Without an adversary it is s(x). It is [0, ∞] if the set declares no range.
        constant: s(0), the range of the constant members, or None if the set declares no range.
        adversarial: whether γ > 0.
    """

    over_ball: Interval
    constant: float | None
    adversarial: bool
