"""Every result, under its number in Awasthi, Mao, Mohri and Zhong (2022).

The paper is "Multi-Class H-Consistency Bounds" (NeurIPS 2022). The results that are marked
`repaired`, `sharper` or `derived` are proved in docs/proofs.md. To add one, add a `Bound` to
`BOUNDS`: the tests then try it on random points, and `hbounds check` searches against it.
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
    balanced_by_priors,
    binary,
    bounded,
    complete,
    enveloped,
    follows_target,
    multiclass,
    non_adversarial,
    positive_margin,
    range_at_least,
    range_declared,
    realizable,
    same_k,
    some_range,
    symmetric,
    top_score,
    zero_one,
)

DISTRIBUTION_BOUND = "Distribution bound"
SET_BOUND = "Set bound"
# The results that speak only of the evaluation points, by their `kind`.
OWN_BOUNDS = {DISTRIBUTION_BOUND: "distribution", SET_BOUND: "set"}


@dataclass(frozen=True)
class Bound:
    """A result: that t ≤ Γ(r) + ε or, if it has a `floor`, that no such Γ with Γ(0) = 0 exists.

    Attributes:
        source: its name in the tables, such as "Theorem 7".
        losses: the names of the losses that it speaks of, in which `*` stands for any text. It is
            empty for a result that is made for one loss, and holds for any target.
        needs: the conditions under which it applies.
        transform: gives Γ for a setting.
        variant: `printed`, `repaired`, `sharper`, `derived` or `user`.
        listed_if: the conditions without which it says nothing new, and gets no row in a table.
        false_from_three_classes: whether it has a counterexample for c ≥ 3.
        floor: for a negative result, gives a target regret that is reached at r = 0.
        epsilon: ε.
        estimated: whether Γ rests on a C* that is not certified.
        target_need: its condition on a target that takes the top score.
        top_k_needs: its further conditions under a top-k target. The default is never met.
    """

    source: str
    losses: tuple[str, ...]
    needs: tuple[Condition, ...]
    transform: Callable[[Setting], Function] | None = None
    variant: str = "printed"
    listed_if: tuple[Condition, ...] = ()
    false_from_three_classes: bool = False
    floor: Callable[[Setting], float] | None = None
    epsilon: float = 0.0
    estimated: bool = False
    target_need: Condition = follows_target
    top_k_needs: tuple[Condition, ...] = (top_score,)

    @property
    def general(self) -> bool:
        """Whether it claims to hold for every distribution, and so at each point."""
        return self.source not in OWN_BOUNDS

    @property
    def kind(self) -> str:
        """`theorem`, `conjecture`, `distribution` or `set`."""
        if self.source in OWN_BOUNDS:
            return OWN_BOUNDS[self.source]
        return "conjecture" if self.variant == "user" else "theorem"

    @property
    def speaks_of_top_k(self) -> bool:
        """Whether it can apply to a target that picks more than the top score."""
        return top_score not in self.top_k_needs

    def standing(self, setting: Setting) -> str:
        """How far it can be trusted. A violation is a bug only where this is `proved`."""
        if self.floor:
            return "negative"
        if self.estimated:
            return "estimated"
        if self.variant == "user":
            return "conjectured"
        if self.false_from_three_classes and multiclass(setting):
            return "refuted"
        return "proved"

    def obstacle(self, setting: Setting) -> str:
        """Why the result does not apply, or the empty string if it does."""
        unmet = [need for need in self._conditions(setting) if not need(setting)]
        return "; ".join(need.reason(setting) for need in unmet)

    def form(self, setting: Setting) -> GammaForm:
        """The inequality that is judged."""
        assert self.transform
        return GammaForm(self.transform(setting), self.epsilon)

    def _conditions(self, setting: Setting) -> tuple[Condition, ...]:
        """Its `needs`, with what every theorem asks of the hypothesis set and of the target."""
        if not self.losses:
            return self.needs
        # A theorem's own conditions cannot be evaluated without a score range.
        needs = self.needs if range_declared(setting) else (range_declared,)
        if not top_score(setting):
            return (*needs, *self.top_k_needs)
        # A bound carries over to a loss's weighted form, but a floor's value does not.
        return (*needs, zero_one if self.floor else self.target_need)


def _linear(setting: Setting) -> Power:
    """Γ(r) = r."""
    return Power(1.0)


def _margin_share(score_range: float, setting: Setting) -> Power:
    """Γ(r) = r / min(1, 2s/ρ), where 2s is the largest margin that the set can reach."""
    return Power(1 / min(1.0, 2 * score_range / setting.rho))


def _coherence(setting: Setting) -> Power:
    """Γ(r) = √((c + 2) r / 8T) / σ(1/T), where σ is the logistic function."""
    T = setting.parameters["T"]
    return root((setting.classes + 2) / (8 * T) * (1 + math.exp(-1 / T)) ** 2)


def _logit_adjusted(setting: Setting) -> Power:
    """Γ(r) = √(2r) / (c·π_min), on the balanced error."""
    return root(2 / (setting.classes * setting.parameters["pi_min"]) ** 2)


def _comp_sum(loss: str, tau: Callable[[Setting], float]) -> Bound:
    """Γ = Ψ_τ⁻¹, of Mao, Mohri and Zhong (ICML 2023), who also have the logistic and MAE bounds."""

    def transform(s: Setting) -> Function:
        return comp_sum(tau(s), s.classes, swaps=min(s.picks, s.classes - s.picks))

    small_tau = Condition(lambda s: tau(s) <= 1, "holds for the top-k error only at τ ≤ 1")
    return Bound("Comp-sum bound", (loss,), _CLEAN, transform, "derived", top_k_needs=(small_tau,))


_CLEAN = (non_adversarial, complete)
_CONVEX_MAX = ("max/hinge", "max/sq_hinge", "max/exp", "max/logistic", "margin_hinge")
_CONVEX_FAMILY = ("*/hinge", "*/sq_hinge", "*/exp", "*/logistic", "margin_hinge", "coherence")
_C_LOSSES = ("c_loss", "logistic")

# Each row is: source, losses, needs, transform, variant, listed_if.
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
    Bound("Theorem 16", ("sum/rho",), (adversarial, range_at_least(1 / 2)), _linear),
    Bound("Theorem 17", ("constrained/rho",), (adversarial, range_at_least(1)), _linear),
    Bound("Theorem 22", ("sum/sq_hinge",), _CLEAN, lambda s: root(1),
          false_from_three_classes=True),
    Bound("Theorem 22", ("sum/sq_hinge",), _CLEAN, lambda s: root((s.classes + 2) / 4),
          "repaired", (multiclass,)),
    Bound("Theorem 23", ("sum/exp",), _CLEAN, lambda s: root(2)),
    Bound("Theorem 24", ("sum/rho",), (non_adversarial, range_at_least(1 / 2)), _linear),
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
    Bound("Theorem 28", ("constrained/rho",), (non_adversarial, range_at_least(1)), _linear),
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
    Bound("Logit-adjusted bound", ("logit_adjusted",), _CLEAN, _logit_adjusted, "derived",
          target_need=balanced_by_priors),
    Bound("Top-k hinge bound", ("top_k_hinge",), (non_adversarial, symmetric, same_k),
          lambda s: Power(1 / min(1.0, 2 * s.origin_range)), "derived", top_k_needs=()),
)
# fmt: on
FALSE_AS_PRINTED = {bound.source for bound in BOUNDS if bound.false_from_three_classes}


def results_for(loss: str, setting: Setting) -> list[Bound]:
    """The results that speak of the loss with this name, whether or not they apply."""
    if ".py:" in loss:  # a user's own, whose name could match a pattern by chance
        return []
    return [
        bound
        for bound in BOUNDS
        if any(fnmatchcase(loss, pattern) for pattern in bound.losses)
        and all(condition(setting) for condition in bound.listed_if)
    ]


def has_distribution_bound(loss: Loss) -> bool:
    """Whether the distribution bound is proved for this loss, and not merely estimated."""
    return loss.order_preserving and loss.minimum_source == "certified"


def distribution_bound(loss: Loss) -> Bound:
    """The sharpest bound for the distribution at hand. It speaks of every loss and every set."""
    return Bound(
        DISTRIBUTION_BOUND,
        losses=(),
        needs=(enveloped,),
        transform=lambda s: s.envelope,
        variant="derived",
        estimated=not has_distribution_bound(loss),
    )


# The set bound is the lesser of two. This Γ is the distribution bound's, on regrets. The other is
# `Setting.set_bound`, on risks, which analysis/ brings in once it knows the model's risks.
SET_BOUND_RESULT = Bound(
    SET_BOUND, losses=(), needs=(), transform=lambda s: s.envelope or NO_LINES, variant="derived"
)


def conjecture(text: str, setting: Setting, epsilon: float = 0.0) -> Bound:
    """A user's bound. It is judged on every cell of its loss, with or without an adversary."""
    transform = parse_bound(text, {**setting.parameters, "c": setting.classes})
    return Bound(
        "Conjecture",
        losses=(),
        needs=(),
        transform=lambda _: transform,
        variant="user",
        epsilon=epsilon,
    )
