"""Every result, under its number in Awasthi, Mao, Mohri and Zhong (2022).

Those marked `repaired`, `sharper` or `derived` are proved in docs/proofs.md.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hbounds.losses.base import Loss
from hbounds.theory.envelope import NO_LINES
from hbounds.theory.expression import parse_bound
from hbounds.theory.general import Function, GammaForm, Power, root
from hbounds.theory.inverses import CONSTRAINED_EXP, CONSTRAINED_SQ_HINGE, comp_sum
from hbounds.theory.setting import (
    Condition,
    Setting,
    adversarial,
    binary,
    bounded,
    complete,
    enveloped,
    follows_target,
    multiclass,
    non_adversarial,
    positive_margin,
    range_declared,
    realizable,
    room_for,
    same_k,
    some_range,
    symmetric,
    top_score,
    zero_one,
)

DISTRIBUTION_BOUND, SET_BOUND = "Distribution bound", "Set bound"
# The results that speak only of the evaluation points, by their `kind`.
OWN_BOUNDS = {DISTRIBUTION_BOUND: "distribution", SET_BOUND: "set"}


@dataclass(frozen=True)
class Bound:
    """target regret ≤ transform(surrogate regret) + ε, or, with a `floor`, that none can exist."""

    source: str
    losses: tuple[str, ...]
    needs: tuple[Condition, ...]
    transform: Callable[[Setting], Function] | None = None
    variant: str = "printed"
    listed_if: tuple[Condition, ...] = ()  # otherwise it says nothing new, and gets no row
    false_from_three_classes: bool = False
    floor: Callable[[Setting], float] | None = None
    epsilon: float = 0.0
    estimated: bool = False
    for_picks: Condition | None = top_score  # what it asks where the target is top-k

    @property
    def general(self) -> bool:
        """Whether it claims to hold for every distribution, and so at each point."""
        return self.source not in OWN_BOUNDS

    @property
    def kind(self) -> str:
        return OWN_BOUNDS.get(self.source, "conjecture" if self.variant == "user" else "theorem")

    def standing(self, setting: Setting) -> str:
        if self.floor:
            return "negative"
        if self.estimated:
            return "estimated"
        if self.variant == "user":
            return "conjectured"
        return "refuted" if self.false_from_three_classes and setting.classes > 2 else "proved"

    def obstacle(self, setting: Setting) -> str:
        """Why the result does not apply, or nothing."""
        needs = self.needs
        if self.losses:
            target = zero_one if self.floor else follows_target
            target = self.for_picks if setting.picks > 1 and self.for_picks else target
            needs = (*needs, target) if range_declared(setting) else (range_declared, target)
        return "; ".join(need.reason(setting) for need in needs if not need(setting))

    def form(self, setting: Setting) -> GammaForm:
        """The inequality that is judged."""
        assert self.transform
        return GammaForm(self.transform(setting), self.epsilon)


def _margin_share(score_range: float, setting: Setting) -> Power:
    return Power(1 / min(1.0, 2 * score_range / setting.rho))


def _coherence(setting: Setting) -> Power:
    T = setting.parameters["T"]
    return root((setting.classes + 2) / (8 * T) * (1 + math.exp(-1 / T)) ** 2)


def _comp_sum(loss: str, tau: Callable[[Setting], float]) -> Bound:
    """Of Mao, Mohri and Zhong (ICML 2023), who also have the logistic and MAE bounds."""

    def transform(s: Setting) -> Function:
        return comp_sum(tau(s), s.classes, min(s.picks, s.classes - s.picks))

    small = Condition(lambda s: tau(s) <= 1, "holds for the top-k error only at τ ≤ 1")
    return Bound("Comp-sum bound", (loss,), _CLEAN, transform, "derived", for_picks=small)


def _linear(setting: Setting) -> Power:
    return Power(1.0)


_CLEAN = (non_adversarial, complete)
_CONVEX_MAX = ("max/hinge", "max/sq_hinge", "max/exp", "max/logistic", "margin_hinge")
_CONVEX_FAMILY = ("*/hinge", "*/sq_hinge", "*/exp", "*/logistic", "margin_hinge", "coherence")
_C_LOSSES = ("c_loss", "logistic")

# fmt: off
BOUNDS = (
    Bound("Theorem 6", _CONVEX_MAX, (non_adversarial, multiclass, some_range),
          floor=lambda s: 1 / 2),
    Bound("Theorem 7", ("max/rho",), (non_adversarial, symmetric),
          lambda s: _margin_share(s.origin_range, s)),
    Bound("Theorem 7", ("max/rho",), (non_adversarial, some_range),
          lambda s: _margin_share(s.least_positive_range, s), "sharper", (bounded,)),
    Bound("Theorem 9", ("max/hinge", "max/sq_hinge", "max/exp", "max/rho"), (*_CLEAN, realizable),
          _linear),
    # As printed it needs Φ(0) ≥ 1; in general it is r / Φ(0).
    Bound("Theorem 9", ("max/logistic",), (*_CLEAN, realizable),
          lambda s: Power(1 / math.log(2)), "repaired"),
    Bound("Theorem 9", ("margin_hinge",), (*_CLEAN, realizable, positive_margin),
          lambda s: Power(1 / s.parameters["u"]), "repaired"),
    Bound("Theorem 10", ("sum/hinge",), (*_CLEAN, multiclass), floor=lambda s: 1 / 6),
    Bound("Theorem 14", _CONVEX_FAMILY, (adversarial, some_range), listed_if=(binary,),
          floor=lambda s: 1 / 2),
    Bound("Theorem 14", _CONVEX_FAMILY, (adversarial, some_range), None, "derived", (multiclass,),
          floor=lambda s: 1 / s.classes),
    Bound("Theorem 14", _C_LOSSES, (adversarial, some_range), None, "derived",
          floor=lambda s: 1 / s.classes),
    Bound("Theorem 15", ("max/rho",), (adversarial, symmetric),
          lambda s: _margin_share(s.origin_range, s)),
    Bound("Theorem 15", ("max/rho",), (adversarial, some_range),
          lambda s: _margin_share(s.least_positive_range, s), "sharper", (bounded,)),
    Bound("Theorem 16", ("sum/rho",), (adversarial, room_for(2)), _linear),
    Bound("Theorem 17", ("constrained/rho",), (adversarial, room_for(1)), _linear),
    Bound("Theorem 22", ("sum/sq_hinge",), _CLEAN, lambda s: root(1),
          false_from_three_classes=True),
    Bound("Theorem 22", ("sum/sq_hinge",), _CLEAN, lambda s: root((s.classes + 2) / 4),
          "repaired", (multiclass,)),
    Bound("Theorem 23", ("sum/exp",), _CLEAN, lambda s: root(2)),
    Bound("Theorem 24", ("sum/rho",), (non_adversarial, room_for(2)), _linear),
    Bound("Theorem 25", ("constrained/hinge",), _CLEAN, _linear),
    Bound("Theorem 26", ("constrained/sq_hinge",), _CLEAN, lambda s: root(1),
          false_from_three_classes=True),
    Bound("Theorem 26", ("constrained/sq_hinge",), _CLEAN, lambda s: root(2),
          "repaired", (multiclass,)),
    Bound("Theorem 26", ("constrained/sq_hinge",), _CLEAN, lambda s: CONSTRAINED_SQ_HINGE,
          "sharper", (multiclass,)),
    Bound("Theorem 27", ("constrained/exp",), _CLEAN, lambda s: root(2),
          false_from_three_classes=True),
    Bound("Theorem 27", ("constrained/exp",), _CLEAN, lambda s: root(4),
          "repaired", (multiclass,)),
    Bound("Theorem 27", ("constrained/exp",), _CLEAN, lambda s: CONSTRAINED_EXP, "sharper",
          (multiclass,)),
    Bound("Theorem 28", ("constrained/rho",), (non_adversarial, room_for(1)), _linear),
    Bound("C-loss bound", _C_LOSSES, _CLEAN, lambda s: root(2 / s.parameters.get("T", 1)),
          "derived"),
    Bound("Coherence bound", ("coherence",), _CLEAN, _coherence, "derived"),
    Bound("Logistic sum bound", ("sum/logistic",), _CLEAN, lambda s: root((s.classes + 2) / 2),
          "derived"),
    Bound("MAE bound", ("mae",), _CLEAN, lambda s: Power(s.classes), "derived"),
    _comp_sum("comp_sum", lambda s: s.parameters["tau"]),
    _comp_sum("gce", lambda s: 1 + s.parameters["q"]),
    _comp_sum("logistic", lambda s: 1.0),
    _comp_sum("sum/exp", lambda s: 0.0),
    Bound("Top-k hinge bound", ("top_k_hinge",), (non_adversarial, symmetric, same_k),
          lambda s: Power(1 / min(1.0, 2 * s.origin_range)), "derived", for_picks=None),
)
# fmt: on


def results_for(loss: str, setting: Setting) -> list[Bound]:
    """The results that speak of the loss with this name, whether or not they apply."""
    return [
        bound
        for bound in BOUNDS
        if ".py:" not in loss
        and any(fnmatchcase(loss, pattern) for pattern in bound.losses)
        and all(condition(setting) for condition in bound.listed_if)
    ]


def has_own_bound(loss: Loss) -> bool:
    """Whether the distribution's own bound is proved for it, and not merely estimated."""
    return loss.order_preserving and loss.minimum_source == "certified"


def distribution_bound(loss: Loss) -> Bound:
    """The sharpest bound for the distribution at hand. It speaks of every loss and every set."""
    own = DISTRIBUTION_BOUND, (), (enveloped,), lambda s: s.envelope, "derived"
    return Bound(*own, estimated=not has_own_bound(loss))


# Its Γ is the distribution bound's, and is lowered where it is judged: see `Allowance`.
OF_THE_SET = Bound(SET_BOUND, (), (), lambda s: s.envelope or NO_LINES, "derived")


def conjecture(text: str, setting: Setting, epsilon: float = 0.0) -> Bound:
    """A user's bound. It is judged on every cell of its loss, with or without an adversary."""
    transform = parse_bound(text, {**setting.parameters, "c": setting.classes})
    return Bound("Conjecture", (), (), lambda _: transform, "user", epsilon=epsilon)
