"""What a bound may depend on, and the conditions that the theorems put on it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Setting:
    """A loss's parameters, a hypothesis set and a distribution. The defaults are a complete set."""

    classes: int
    parameters: Mapping[str, Any] = field(default_factory=dict)
    adversarial: bool = False
    origin_range: float = math.inf  # s(0): B, ΛB or ∞
    least_range: float = math.inf  # the least s(x) over the distribution's points
    least_positive_range: float = math.inf  # the same for s, or s_γ, where it is positive
    realizable: bool = False  # shown by a member that separates the labels

    @classmethod
    def in_box(cls, classes: int, parameters: Mapping[str, Any], box: float) -> "Setting":
        """Scores in [−box, box] at every point, with no adversary."""
        return cls(classes, parameters, False, box, box, box)

    @property
    def rho(self) -> float:
        return float(self.parameters["rho"])


# A condition gives the reason why it fails, or nothing.
Condition = Callable[[Setting], str]


def non_adversarial(setting: Setting) -> str:
    return "is stated for γ = 0" if setting.adversarial else ""


def adversarial(setting: Setting) -> str:
    return "" if setting.adversarial else "is stated for γ > 0"


def complete(setting: Setting) -> str:
    return "" if math.isinf(setting.origin_range) else "needs a complete set (B = inf)"


def symmetric(setting: Setting) -> str:
    return "" if setting.origin_range > 0 else "needs s(0) > 0; at B = 0 its coefficient is 0"


def bounded(setting: Setting) -> str:
    return "equals the printed form on a complete set" if not complete(setting) else ""


def some_range(setting: Setting) -> str:
    return "" if setting.least_positive_range > 0 else "needs a point where the scores can differ"


def multiclass(setting: Setting) -> str:
    return "" if setting.classes > 2 else "needs 3 or more classes"


def binary(setting: Setting) -> str:
    return "" if setting.classes == 2 else "is stated for 2 classes"


def realizable(setting: Setting) -> str:
    return "" if setting.realizable else "needs a model that separates the labels; none was found"


def positive_margin(setting: Setting) -> str:
    return "" if setting.parameters["u"] > 0 else "needs u > 0"


def room_for(spread: int) -> Condition:
    """Scores reach (c − 1)ρ / spread at every point; under an adversary, constant ones do."""

    def condition(setting: Setting) -> str:
        reach = setting.origin_range if setting.adversarial else setting.least_range
        needed = (setting.classes - 1) * setting.rho / spread
        return "" if reach >= needed else f"needs a score range of {needed:g}, but has {reach:g}"

    return condition
