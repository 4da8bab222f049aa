"""The scores that a hypothesis set can reach."""

from dataclasses import dataclass

from hbounds.core.interval import Interval


@dataclass(frozen=True)
class ScoreRange:
    """How far a set's scores range at each point.

    `over_ball` is s_γ(x), the range at the point of the perturbation set nearest the origin, and
    is s(x) without an adversary. `constant` is s(0), which the constant members attain everywhere.
    It is None for a set that declares no range; `over_ball` is then [0, ∞].
    """

    over_ball: Interval
    constant: float | None
    adversarial: bool
