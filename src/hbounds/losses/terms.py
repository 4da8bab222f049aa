"""Losses of the form ℓ(h, y) = F(t), with one term t_j for each rival label j.

Each term is linear in the scores: h_y − h_j, or −h_j for a constrained loss. F is non-increasing
in every term. So lower bounds on the terms over a ball, which a certifier gives, yield an upper
bound on the loss there.

Terms are [..., c], like the scores. The entry at the label, its own term, is a placeholder that
F ignores.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeGuard

from hbounds.core.declarations import derived
from hbounds.losses.auxiliaries import SMALLEST_EXPONENT, Auxiliary
from hbounds.losses.base import (
    MASKED_TERM,
    Loss,
    differences,
    gradient_from_multipliers,
    is_label,
    rival_differences,
)

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class AscentRule:
    """How an attack weighs a loss's terms, so that it has a direction even where the loss is flat.

    All terms of a row are lowered by one shift, max(min_j t_j − active_margin, least_shift). The
    attack then follows −Σ_j a_j·∇t_j, with a_j the multiplier at the shifted term. For a stack of
    several losses, the two numbers are tensors [cells, 1, 1].

    Attributes:
        multiplier_: overwrites each shifted term with its multiplier.
        active_margin: where the shift puts the least term.
        least_shift: 0 leaves a row alone if its least term is below `active_margin` already.
    """

    multiplier_: Callable[[Tensor], Tensor]
    active_margin: Any = 0.0
    least_shift: Any = -math.inf

    def ascent(self, scores: Tensor, label_weights: Tensor, own_term_mask: Tensor) -> Tensor:
        """The direction in the scores, [..., c].

        Args:
            scores: h.
            label_weights: e_y where the terms are h_y − h_j, and 0 where they are −h_j.
            own_term_mask: `MASKED_TERM`·e_y.
        """
        label_score = (scores * label_weights).sum(-1, keepdim=True)
        terms = label_score - scores + own_term_mask
        least_term = terms.amin(-1, keepdim=True)
        shift = (least_term - self.active_margin).clamp(min=self.least_shift)
        multipliers = self.multiplier_(terms - shift)
        return gradient_from_multipliers(multipliers, label_weights)


class TermLoss(Loss):
    """ℓ(h, y) = F(t). A subclass gives F as `of_terms`, and an `ascent_rule`.

    Attributes:
        softness: where F is a function of the soft minimum of the terms, its temperature, which is
            0 for the plain minimum. It is None where F sums over the terms.
    """

    termwise = True
    order_preserving = True
    non_negative = True
    softness: float | None = None

    def __init_subclass__(cls, keeps_declarations: bool = False) -> None:
        super().__init_subclass__(keeps_declarations)
        # A subclass with an F of its own must not inherit its parent's second form of F.
        if "of_terms" in vars(cls) and "of_rivals" not in vars(cls):
            cls.of_rivals = TermLoss.of_rivals  # type: ignore[method-assign]

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self.of_terms(self.terms(scores, labels), is_label(scores, labels))

    def terms(self, scores: Tensor, labels: Tensor) -> Tensor:
        """t, [..., c]."""
        return differences(scores, labels)

    def of_terms(self, terms: Tensor, label_mask: Tensor) -> Tensor:
        """F(t), [...]. The boolean `label_mask` marks the term to ignore, which may be anything."""
        raise NotImplementedError

    # The same three for one-hot labels, as attacks and certificates hold them. These multiply and
    # add where the above gather and mask, and so keep the layout of a stack's scores in memory.

    def on_one_hot(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        return self.of_rivals(self.rival_terms(scores, one_hot_labels), one_hot_labels)

    def rival_terms(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """t, with `MASKED_TERM` as the label's own term, [..., c]."""
        return rival_differences(scores, one_hot_labels)

    def of_rivals(self, terms: Tensor, one_hot_labels: Tensor) -> Tensor:
        """F(t), [...]. The label's own term must be finite."""
        return self.of_terms(terms, one_hot_labels > 0)

    def weighted_terms(self, weights: Tensor, one_hot_labels: Tensor) -> Tensor:
        """The coefficients of Σ_j weights_j·t_j as a linear function of the scores, [..., c]."""
        return one_hot_labels * weights.sum(-1, keepdim=True) - weights

    def term_functions(self, one_hot_labels: Tensor) -> Tensor:
        """For labels [n, c], the matrices A [n, c, c] with t = A·h."""
        rows, classes = one_hot_labels.shape
        identity = one_hot_labels.new_ones(classes).diag()
        return self.weighted_terms(identity, one_hot_labels[:, None]).expand(rows, -1, -1)

    def ascent_rule(self) -> AscentRule:
        """How an attack weighs the terms."""
        raise NotImplementedError

    def ascent(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        # A zero-sum loss is attacked on zero-sum models, so its terms are −h_j without centring.
        label_weights = 0 * one_hot_labels if self.zero_sum else one_hot_labels
        return self.ascent_rule().ascent(scores, label_weights, MASKED_TERM * one_hot_labels)

    def focused_ascent(self) -> Callable[[Tensor, Tensor], Tensor] | None:
        """A second direction for an attack, if `ascent` can waste its budget on some terms."""
        return None


@dataclass(frozen=True)
class FamilyLoss(TermLoss, keeps_declarations=True):
    """A loss whose F applies an auxiliary Φ, to each term or to their minimum."""

    auxiliary: Auxiliary

    convex = derived(lambda self: self.auxiliary.convex)
    solvable = derived(lambda self: self.auxiliary.solvable)
    ramp = derived(lambda self: self.auxiliary.ramp)
    polynomial = derived(lambda self: self.auxiliary.polynomial)
    scale = derived(lambda self: self.auxiliary.scale)
    hand_derived = derived(lambda self: self.auxiliary.by_hand and (self.solvable or self.ramp))

    @property
    def minimum_source(self) -> str:
        if self.convex or self.ramp:
            return super().minimum_source
        return "numerical"

    def relaxed(self) -> FamilyLoss:
        return replace(self, auxiliary=self.auxiliary.relaxed())

    def minorant(self) -> FamilyLoss | None:
        """Itself if it is solvable, and otherwise the loss of the tangents of a convex Φ."""
        from hbounds.losses.tangents import tangents_of

        if self.solvable:
            return self
        if self.convex:
            return replace(self, auxiliary=tangents_of(self.auxiliary))
        return None


def has_terms(loss: Loss) -> TypeGuard[TermLoss]:
    """Whether it declares itself a `TermLoss`, which a mere subclass of one does not."""
    return loss.termwise


def soft_minimum(terms: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """The soft minimum −T·log Σ_j e^(−t_j/T), which at T = 0 is the minimum.

    Returns:
        Its value [..., 1], and its gradient [..., c]: each term's share, with a sum of 1. At
        T = 0, terms that tie share equally.
    """
    least = terms.amin(-1, keepdim=True)
    if not temperature:
        ties = (terms == least).to(terms.dtype)
        return least, ties / ties.sum(-1, keepdim=True)
    exponents = (least - terms) / temperature
    weights = exponents.clamp(min=SMALLEST_EXPONENT).exp()
    total = weights.sum(-1, keepdim=True)
    return least - temperature * total.log(), weights / total
