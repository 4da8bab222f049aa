"""The losses that are a non-increasing function of one linear term for each rival label."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeGuard

from hbounds.core.declarations import derived
from hbounds.losses.auxiliaries import Auxiliary
from hbounds.losses.base import (
    OUT_OF_PLAY,
    Loss,
    against_label_,
    differences,
    is_label,
    rival_differences,
)

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class AscentRule:
    """How an attack weighs a loss's terms, so that it is never on a flat.

    All terms are lowered until the least is at `active_margin`, but by no less than `least_shift`.
    `pull_` then overwrites each with its weight. For a stack the numbers are [cells, 1, 1].
    """

    pull_: Callable[[Tensor], Tensor]
    active_margin: Any = 0.0
    least_shift: Any = -math.inf

    def ascent(self, scores: Tensor, leading: Tensor, out_of_play: Tensor) -> Tensor:
        """`leading` is one-hot where the terms start from the label's score, and 0 elsewhere."""
        terms = ((scores * leading).sum(-1, keepdim=True) - scores).add_(out_of_play)
        shift = terms.amin(-1, keepdim=True).sub_(self.active_margin).clamp_(min=self.least_shift)
        return against_label_(self.pull_(terms.sub_(shift)), leading)


class TermLoss(Loss):
    """Lower ends of the terms over a ball give an upper end of such a loss."""

    termwise = order_preserving = non_negative = True
    softness: float | None = None  # the temperature of its minimum of the terms; None if it sums Φ

    def __init_subclass__(cls, keeps_declarations: bool = False) -> None:
        super().__init_subclass__(keeps_declarations)
        if "of_terms" in vars(cls) and "of_rivals" not in vars(cls):
            cls.of_rivals = TermLoss.of_rivals  # type: ignore[method-assign]

    def terms(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The terms, [..., c], each linear in the scores. The label's own is ignored."""
        return differences(scores, labels)

    def of_terms(self, terms: Tensor, is_own: Tensor) -> Tensor:
        """The loss, [...], from its terms and the mask of the label's own."""
        raise NotImplementedError

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self.of_terms(self.terms(scores, labels), is_label(scores, labels))

    def term_functions(self, own: Tensor) -> Tensor:
        """For one-hot labels [n, c], each term as a linear function of the scores, [n, c, c]."""
        eye = own.new_ones(own.shape[-1]).diag()
        return self.weighted_terms(eye, own[:, None]).expand(len(own), -1, -1)

    def weighted_terms(self, weights: Tensor, own: Tensor) -> Tensor:
        """Σ_j weights_j·t_j as a linear function of the scores, [..., c]."""
        return own * weights.sum(-1, keepdim=True) - weights

    def rival_terms(self, scores: Tensor, own: Tensor) -> Tensor:
        """`terms` for one-hot labels, with the own one out of play; no autograd."""
        return rival_differences(scores, own)

    def on_one_hot(self, scores: Tensor, own: Tensor) -> Tensor:
        """The loss for one-hot labels, which keeps the scores' layout in memory."""
        return self.of_rivals(self.rival_terms(scores, own), own)

    def of_rivals(self, terms: Tensor, own: Tensor) -> Tensor:
        """`of_terms` where the label's own is finite. Products are far quicker than masks."""
        return self.of_terms(terms, own > 0)

    def ascent_rule(self) -> AscentRule:
        raise NotImplementedError

    def ascent(self, scores: Tensor, own: Tensor) -> Tensor:
        # A zero-sum loss is attacked on zero-sum models, so there is nothing to centre.
        leading = 0 * own if self.zero_sum else own
        return self.ascent_rule().ascent(scores, leading, OUT_OF_PLAY * own)

    def focused_ascent(self) -> Callable[[Tensor, Tensor], Tensor] | None:
        """A second direction for an attack, where the first can waste its budget."""
        return None


@dataclass(frozen=True)
class FamilyLoss(TermLoss, keeps_declarations=True):
    """An auxiliary Φ, of each term or of their minimum."""

    auxiliary: Auxiliary

    convex = derived(lambda self: self.auxiliary.convex)
    solvable = derived(lambda self: self.auxiliary.solvable)
    ramp = derived(lambda self: self.auxiliary.ramp)
    scale = derived(lambda self: self.auxiliary.scale)
    hand_derived = derived(lambda self: self.auxiliary.by_hand and (self.solvable or self.ramp))

    @property
    def minimum_source(self) -> str:
        return super().minimum_source if self.convex or self.ramp else "numerical"

    def relaxed(self) -> FamilyLoss:
        return replace(self, auxiliary=self.auxiliary.relaxed())

    def minorant(self) -> FamilyLoss | None:
        from hbounds.losses.tangents import tangents_of

        if self.solvable or not self.convex:
            return self if self.solvable else None
        return replace(self, auxiliary=tangents_of(self.auxiliary))

    def smoothed(self, width: float) -> FamilyLoss:
        """A solvable loss with its corners rounded over about `width`."""
        auxiliary: Any = self.auxiliary
        return replace(self, auxiliary=auxiliary.smoothed(width))


def has_terms(loss: Loss) -> TypeGuard[TermLoss]:
    return loss.termwise


def soft_minimum_(terms: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """The (soft) minimum, [..., 1], and each term's share in it, written over `terms`."""
    least = terms.amin(-1, keepdim=True)
    if not temperature:
        return least, terms.eq_(least).div_(terms.sum(-1, keepdim=True))
    total = terms.sub_(least).div_(-temperature).clamp_(min=-80).exp_().sum(-1, True)
    return least - temperature * total.log(), terms.div_(total)
