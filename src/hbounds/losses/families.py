"""The losses that are a non-increasing function of one term for each rival label."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from hbounds.losses.auxiliaries import Auxiliary, Exponential, RhoMargin, Softplus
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
class Grip:
    """How an attack weighs a loss's terms, so that it is never on a flat.

    All terms are lowered until the least is at `foothold`, but by no less than `least_shift`, and
    `pull_` then overwrites each with its weight. For a stack the numbers are [cells, 1, 1].
    """

    pull_: Callable[[Tensor], Tensor]
    foothold: Any = 0.0
    least_shift: Any = -math.inf

    def ascent(self, scores: Tensor, leading: Tensor, out_of_play: Tensor) -> Tensor:
        """`leading` is one-hot where the terms start from the label's score, and 0 elsewhere."""
        terms = ((scores * leading).sum(-1, keepdim=True) - scores).add_(out_of_play)
        shift = terms.amin(-1, keepdim=True).sub_(self.foothold).clamp_(min=self.least_shift)
        return against_label_(self.pull_(terms.sub_(shift)), leading)


class TermLoss(Loss):
    """Lower ends of the terms over a ball give an upper end of such a loss."""

    def terms(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The terms, [..., c], each linear in the scores. The label's own is ignored."""
        return differences(scores, labels)

    def of_terms(self, terms: Tensor, is_own: Tensor) -> Tensor:
        """The loss, [...], from its terms and the mask of the label's own."""
        raise NotImplementedError

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self.of_terms(self.terms(scores, labels), is_label(scores, labels))

    def rival_terms(self, scores: Tensor, own: Tensor) -> Tensor:
        """`terms` for one-hot labels, with the own one out of play; no autograd."""
        return rival_differences(scores, own)

    def on_one_hot(self, scores: Tensor, own: Tensor) -> Tensor:
        """The loss for one-hot labels, which keeps the scores' layout in memory."""
        return self.of_terms(self.rival_terms(scores, own), own > 0)

    def grip(self) -> Grip:
        raise NotImplementedError

    def ascent(self, scores: Tensor, own: Tensor) -> Tensor:
        # A zero-sum loss is attacked on zero-sum models, so there is nothing to centre.
        return self.grip().ascent(scores, 0 * own if self.zero_sum else own, OUT_OF_PLAY * own)


@dataclass(frozen=True)
class FamilyLoss(TermLoss):
    auxiliary: Auxiliary

    @property
    def convex(self) -> bool:
        return self.auxiliary.convex

    @property
    def scale(self) -> float:
        return self.auxiliary.scale

    def relaxed(self) -> FamilyLoss:
        return replace(self, auxiliary=self.auxiliary.relaxed())


@dataclass(frozen=True)
class MaxLoss(FamilyLoss):
    """Φ(min over y' ≠ y of h_y − h_y'), equation (5) of the paper.

    A temperature softens the minimum. With Φ a softplus at that temperature, this is the C-loss
    of Zhang et al., T log(1 + Σ exp((u + h_y' − h_y)/T)), in a form that cannot overflow.
    """

    temperature: float = 0.0

    def of_terms(self, terms: Tensor, is_own: Tensor) -> Tensor:
        terms = terms.masked_fill(is_own, math.inf)
        least = terms.amin(-1)
        if self.temperature:
            least = least.detach()
            weights = ((least[..., None] - terms) / self.temperature).exp()
            least = least - self.temperature * weights.sum(-1).log()
        return self.auxiliary(least)

    def relaxed(self) -> FamilyLoss:
        """For the ρ-margin, the cross-entropy: with no majority label a hinge stays at h = 0."""
        if not isinstance(self.auxiliary, RhoMargin):
            return self
        return MaxLoss(Softplus(2 * self.auxiliary.rho), 2 * self.auxiliary.rho)

    def rivals_(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """The (soft) minimum, [..., 1], and each term's share in it, written over `terms`."""
        least = terms.amin(-1, keepdim=True)
        if not self.temperature:
            return least, terms.eq_(least).div_(terms.sum(-1, keepdim=True))
        total = terms.sub_(least).div_(-self.temperature).clamp_(min=-80).exp_().sum(-1, True)
        return least - self.temperature * total.log(), terms.div_(total)

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        least, shares = self.rivals_(rival_differences(scores, own))
        return shares.sub_(own).mul_(self.auxiliary.pull_(least))

    def grip(self) -> Grip:
        return Grip(self._soft_shares_ if self.temperature else _closest_)

    def _soft_shares_(self, terms: Tensor) -> Tensor:
        return Exponential().pull_(terms.div_(self.temperature))


@dataclass(frozen=True)
class AdditiveLoss(FamilyLoss):
    def of_terms(self, terms: Tensor, is_own: Tensor) -> Tensor:
        # Masked before Φ too, lest an overflow in the ignored term spoil the gradient.
        return self.auxiliary(terms.masked_fill(is_own, 0)).masked_fill(is_own, 0).sum(-1)

    def grip(self) -> Grip:
        relaxed = self.auxiliary.relaxed()
        return Grip(relaxed.pull_, relaxed.foothold, 0.0)

    def focused_ascent(self, scores: Tensor, own: Tensor) -> Tensor:
        """For a capped Φ: it spends little on terms that are at the cap already."""
        place = self.rival_terms(scores, own).div_(self.auxiliary.scale).sub_(0.7)
        pulls = place.square_().add_(0.5).reciprocal_()
        return pulls if self.zero_sum else against_label_(pulls, own)


@dataclass(frozen=True)
class SumLoss(AdditiveLoss):
    """Σ over y' ≠ y of Φ(h_y − h_y'), equation (9) of the paper."""

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        return against_label_(self.auxiliary.pull_(rival_differences(scores, own)), own)


@dataclass(frozen=True)
class ConstrainedLoss(AdditiveLoss):
    """Σ over y' ≠ y of Φ(−h_y'), on scores centred to sum to zero: equation (11)."""

    @property
    def zero_sum(self) -> bool:
        return True

    @property
    def scale(self) -> float:
        return 2 * self.auxiliary.scale  # the top score has to balance all the others

    def terms(self, scores: Tensor, labels: Tensor) -> Tensor:
        return -_centred(scores)

    def rival_terms(self, scores: Tensor, own: Tensor) -> Tensor:
        return (scores.mean(-1, keepdim=True) - scores).add_(own, alpha=OUT_OF_PLAY)

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        return _centred(self.auxiliary.pull_(self.rival_terms(scores, own)))


@dataclass(frozen=True)
class SoftmaxLoss(TermLoss):
    """(1 − s_y^q)/q for the softmax s: generalized cross-entropy (Zhang and Sabuncu, 2018).

    At q = 1 it is half the absolute error between s and the one-hot label.
    """

    q: float

    def of_terms(self, terms: Tensor, is_own: Tensor) -> Tensor:
        return -(-self.q * (-terms).masked_fill(is_own, 0).logsumexp(-1)).expm1() / self.q

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        softmax = scores.softmax(-1)
        return (softmax - own) * (softmax * own).sum(-1, keepdim=True) ** self.q

    def grip(self) -> Grip:
        return Grip(Exponential().pull_)


def _closest_(terms: Tensor) -> Tensor:
    return terms.le_(0)


def _centred(values: Tensor) -> Tensor:
    return values - values.mean(-1, keepdim=True)
