"""What a bound may depend on, and the conditions that the theorems put on it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Setting:
    """A loss's parameters, a hypothesis set and a distribution. The defaults are a complete set."""

    classes: int
    parameters: Mapping[str, Any] = field(default_factory=dict)
    adversarial: bool = False
    origin_range: Any = math.inf  # s(0): B, ΛB or ∞; None where the set declares no range
    least_range: float = math.inf  # the least s(x) over the distribution's points
    least_positive_range: float = math.inf  # the same for s, or s_γ, where it is positive
    realizable: bool = False  # shown by a member that separates the labels
    envelope: Any = None  # the distribution's own Γ
    set_bound: Any = None  # on the target risk of any member, from its surrogate risk
    zero_one: bool = True  # the target
    weighted: bool = False  # the loss takes the target's gains
    picks: int = 1  # the target's k

    @classmethod
    def in_box(cls, classes: int, parameters: Mapping[str, Any], box: float) -> "Setting":
        """Scores in [−box, box] at every point, with no adversary."""
        return cls(classes, parameters, False, box, box, box)

    def in_population(self) -> "Setting":
        """Without what is known only of the evaluation points."""
        least = self.origin_range
        return replace(self, least_range=least, least_positive_range=least, realizable=False)

    @property
    def rho(self) -> float:
        return float(self.parameters["rho"])


@dataclass(frozen=True)
class Condition:
    """Called on a setting, it says whether it holds; `otherwise` is the reason if not."""

    holds: Callable[[Setting], bool]
    otherwise: str | Callable[[Setting], str]

    def __call__(self, setting: Setting) -> bool:
        return self.holds(setting)

    def reason(self, setting: Setting) -> str:
        return self.otherwise if isinstance(self.otherwise, str) else self.otherwise(setting)


range_declared = Condition(
    lambda s: s.origin_range is not None, "needs a set that declares its score range"
)
enveloped = Condition(
    lambda s: s.envelope is not None,
    "is not computed; run the sweep again, with evaluation.bound_labels above 0",
)
zero_one = Condition(lambda s: s.zero_one, "is stated for the 0/1 target")
follows_target = Condition(
    lambda s: s.zero_one or s.weighted or s.picks > 1,
    "carries over to this target only with weighted: true",
)
top_score = Condition(lambda s: s.picks == 1, "is stated for the top score alone")
same_k = Condition(lambda s: s.parameters["k"] == s.picks, "needs the target's k")
non_adversarial = Condition(lambda s: not s.adversarial, "is stated for γ = 0")
adversarial = Condition(lambda s: s.adversarial, "is stated for γ > 0")
complete = Condition(lambda s: s.origin_range == math.inf, "needs a complete set (B = inf)")
bounded = Condition(lambda s: not complete(s), "equals the printed form on a complete set")
symmetric = Condition(lambda s: s.origin_range > 0, "needs s(0) > 0; at B = 0 its coefficient is 0")
some_range = Condition(
    lambda s: s.least_positive_range > 0, "needs a point where the scores can differ"
)
multiclass = Condition(lambda s: s.classes > 2, "needs 3 or more classes")
binary = Condition(lambda s: s.classes == 2, "is stated for 2 classes")
realizable = Condition(
    lambda s: s.realizable, "needs a model that separates the labels; none was found"
)
positive_margin = Condition(lambda s: s.parameters["u"] > 0, "needs u > 0")


def room_for(spread: int) -> Condition:
    """Scores attain (c − 1)ρ / spread at every point; under an adversary, constant ones do."""

    def present(s: Setting) -> float:
        return s.origin_range if s.adversarial else s.least_range

    def needed(s: Setting) -> float:
        return (s.classes - 1) * s.rho / spread

    return Condition(
        lambda s: present(s) >= needed(s),
        lambda s: f"needs a score range of {needed(s):g}, but has {present(s):g}",
    )
