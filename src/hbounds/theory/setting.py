"""What a bound may depend on, and the conditions that the theorems put on it.

s(x) is the score range of a hypothesis set: at the point x its members reach exactly the scores in
[−s(x), s(x)]^c. s_γ(x) is the range at the point of the perturbation set nearest the origin.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Setting:
    """A loss's parameters, a hypothesis set, a distribution and a target, as a bound sees them.

    The defaults are a complete set and the 0/1 target, with no adversary.

    Attributes:
        classes: c, the number of scores.
        parameters: the loss's, such as `rho`, `T` or `pi_min`.
        adversarial: whether γ > 0.
        origin_range: s(0), which is B, ΛB or ∞. It is None where the set declares no range.
        least_range: the least s(x) over the distribution's points.
        least_positive_range: the least s(x), or s_γ(x) under an adversary, that is positive.
        realizable: whether a member was found that separates the labels.
        envelope: the distribution bound's Γ, an `Envelope`, if it was computed.
        set_bound: an `Envelope` that bounds any member's target risk by its surrogate risk.
        zero_one: whether every error costs 1.
        weighted: whether the loss weighs the labels by the target's gains.
        balanced_by_priors: whether the target is the balanced error, and the surrogate is
            unweighted and judged under the class shares that are its priors.
        picks: the k of a top-k target.
    """

    classes: int
    parameters: Mapping[str, Any] = field(default_factory=dict)
    adversarial: bool = False
    origin_range: Any = math.inf
    least_range: float = math.inf
    least_positive_range: float = math.inf
    realizable: bool = False
    envelope: Any = None
    set_bound: Any = None
    zero_one: bool = True
    weighted: bool = False
    balanced_by_priors: bool = False
    picks: int = 1

    @classmethod
    def in_box(cls, classes: int, parameters: Mapping[str, Any], box: float) -> "Setting":
        """Scores in [−box, box] at every point, with no adversary."""
        return cls(classes, parameters, origin_range=box, least_range=box, least_positive_range=box)

    def in_population(self) -> "Setting":
        """This setting without what is known only of the evaluation points."""
        return replace(
            self,
            least_range=self.origin_range,
            least_positive_range=self.origin_range,
            realizable=False,
        )

    @property
    def rho(self) -> float:
        """The ρ of a ρ-margin loss."""
        return float(self.parameters["rho"])


@dataclass(frozen=True)
class Condition:
    """Something that a theorem assumes. Call it on a setting to learn whether it is met.

    `otherwise` is what the user is told if it is not. It continues the sentence "The result …".
    """

    holds: Callable[[Setting], bool]
    otherwise: str | Callable[[Setting], str]

    def __call__(self, setting: Setting) -> bool:
        return self.holds(setting)

    def reason(self, setting: Setting) -> str:
        """Why a setting that fails the condition does so."""
        return self.otherwise if isinstance(self.otherwise, str) else self.otherwise(setting)


# On the target.
zero_one = Condition(lambda s: s.zero_one, "is stated for the 0/1 target")
follows_target = Condition(
    lambda s: s.zero_one or s.weighted, "carries over to this target only with weighted: true"
)
balanced_by_priors = Condition(
    lambda s: s.balanced_by_priors, "is stated for the balanced error, and the loss unweighted"
)
top_score = Condition(lambda s: s.picks == 1, "is stated for the top score alone")
same_k = Condition(lambda s: s.parameters["k"] == s.picks, "needs the target's k")

# On the adversary.
non_adversarial = Condition(lambda s: not s.adversarial, "is stated for γ = 0")
adversarial = Condition(lambda s: s.adversarial, "is stated for γ > 0")

# On the distribution and the loss.
multiclass = Condition(lambda s: s.classes > 2, "needs 3 or more classes")
binary = Condition(lambda s: s.classes == 2, "is stated for 2 classes")
realizable = Condition(
    lambda s: s.realizable, "needs a model that separates the labels; none was found"
)
enveloped = Condition(
    lambda s: s.envelope is not None,
    "is not computed; run the sweep again, with evaluation.bound_labels above 0",
)
positive_margin = Condition(lambda s: s.parameters["u"] > 0, "needs u > 0")

# On the hypothesis set.
range_declared = Condition(
    lambda s: s.origin_range is not None, "needs a set that declares its score range"
)
complete = Condition(lambda s: s.origin_range == math.inf, "needs a complete set (B = inf)")
bounded = Condition(lambda s: not complete(s), "equals the printed form on a complete set")
symmetric = Condition(lambda s: s.origin_range > 0, "needs s(0) > 0; at B = 0 its coefficient is 0")
some_range = Condition(
    lambda s: s.least_positive_range > 0, "needs a point where the scores can differ"
)


def range_at_least(share: float) -> Condition:
    """That s ≥ share·(c − 1)ρ at every point, which lets the scores keep their margins of ρ.

    Under an adversary it is asked of s(0), the range of the constant members.
    """

    def available(s: Setting) -> float:
        return s.origin_range if s.adversarial else s.least_range

    def needed(s: Setting) -> float:
        return share * (s.classes - 1) * s.rho

    return Condition(
        lambda s: available(s) >= needed(s),
        lambda s: f"needs a score range of {needed(s):g}, but has {available(s):g}",
    )
