"""First and second derivatives of the convex losses' conditional risks, for Newton's method."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hbounds.losses.base import OUT_OF_PLAY, against_label_
from hbounds.losses.terms import FamilyLoss, soft_minimum_

_REACHES = 5, 25  # widths


class Pairs:
    """The pairs of a point and a label that have mass, from p [n, k] of the first k `classes`.

    Each has a term for each rival, [pairs, c]. In memory the pairs run fastest, label by label.
    """

    def __init__(self, p: Tensor, classes: int | None = None) -> None:
        self.p, self.shape, self.classes = p, p.shape, classes or p.shape[1]
        self._dense = bool(p.all())  # then views do what otherwise takes indices
        self.weight = (p.T.flatten() if self._dense else p[self.point, self.label])[:, None]

    @cached_property
    def _indices(self) -> Tensor:
        return self.p.T.nonzero().T.contiguous()

    label = property(lambda self: self._indices[0])
    point = property(lambda self: self._indices[1])

    @cached_property
    def own(self) -> Tensor:
        if self._dense:
            eye = torch.eye(self.classes, self.shape[1], dtype=self.p.dtype, device=self.p.device)
            return eye[..., None].expand(-1, -1, self.shape[0]).flatten(1).T
        return self.p.new_zeros(self.classes, len(self.point)).scatter_(0, self.label[None], 1.0).T

    def terms(self, loss: FamilyLoss, scores: Tensor) -> Tensor:
        """From scores [n, c]. Zero-sum scores are taken as they are."""
        if self._dense:
            scores = scores.T.contiguous()
            leading = scores[: self.shape[1]] * (not loss.zero_sum)
            return (leading - scores[:, None]).flatten(1).T
        scores = scores.T.gather(1, self.point.expand(scores.shape[1], -1))
        return (-scores if loss.zero_sum else scores.gather(0, self.label[None]) - scores).T

    def risks(self, loss: FamilyLoss, terms: Tensor) -> Tensor:
        """[n]."""
        return self.summed(self.weight * loss.of_rivals(terms, self.own)[:, None])[:, 0]

    def summed(self, values: Tensor) -> Tensor:
        """Over each point's labels, [pairs, m] -> [n, m]."""
        if self._dense:
            return values.T.unflatten(1, self.shape[::-1]).sum(1).T
        total = values.new_zeros(values.shape[1], self.shape[0])
        return total.scatter_add_(1, self.point.expand(len(total), -1), values.T).T

    def spread(self, values: Tensor) -> Tensor:
        """[pairs, m] -> [n, k, m], with 0 for the labels without mass."""
        if self._dense:
            return values.unflatten(0, self.shape[::-1]).transpose(0, 1)
        return values.new_zeros(*self.shape, values.shape[1]).index_put_(
            (self.point, self.label), values
        )


@dataclass(frozen=True)
class Expansion:
    """A conditional risk near given terms, and a plane that lies below it everywhere.

    A pair's gradient in its terms is −pull, and its Hessian is diag(diagonal) + outer·vvᵀ, with v
    the `shares`. The plane has that gradient, and the height `floor`, [n], at the given terms.
    """

    loss: FamilyLoss
    pairs: Pairs
    floor: Tensor
    pull: Tensor
    diagonal: Tensor
    outer: Tensor | None = None
    shares: Tensor | None = None

    def gradient(self) -> Tensor:
        """In the scores, [n, c]."""
        pull, own = self.pull, self.pairs.own
        return self.pairs.summed(pull if self.loss.zero_sum else against_label_(pull.clone(), own))

    def hessian(self) -> Tensor:
        """In the scores of the first k labels, [n, k, k]."""
        pairs, k = self.pairs, self.pairs.shape[1]
        if self.loss.zero_sum:
            return pairs.summed(self.diagonal[:, :k]).diag_embed()
        across = pairs.spread(self.diagonal[:, :k]).contiguous()
        hessian = (across + across.mT).neg_()
        own = self.diagonal.addcmul(pairs.own, self.diagonal.sum(-1, keepdim=True))
        hessian.diagonal(0, 1, 2).add_(pairs.summed(own[:, :k]))
        if self.outer is not None and self.shares is not None:
            directions = (pairs.own - self.shares)[:, :k]  # of each soft margin, in the scores
            directions = pairs.spread(directions).contiguous()
            hessian.baddbmm_(directions.mT, pairs.spread(self.outer) * directions)
        return hessian


def expand(
    loss: FamilyLoss, pairs: Pairs, terms: Tensor, width: float = 0.0, caution: float = 0.0
) -> Expansion:
    """Expand `loss.smoothed(width)`; the plane lies below the solvable `loss` itself.

    A few widths from a corner that loss is flat, and a Newton step would run far past it. With
    `caution`, up to 1, the Hessian alone feels each corner from afar, as a barrier would.
    """
    smooth = loss.smoothed(width)
    exact: Any = loss.auxiliary
    auxiliary: Any = smooth.auxiliary
    terms = terms * (rivals := 1 - pairs.own)

    def line(t: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        anchor = exact.anchor(t, pull := auxiliary.exact_pull(t))
        height, bend = exact(anchor) + pull * (anchor - t), auxiliary.curvature(t)
        if caution and auxiliary is not exact:
            for reach in _REACHES:
                far = exact.smoothed(reach * width).curvature(t)
                bend = bend.add(far, alpha=3 * caution / reach)
        return weight * height, weight * pull, weight * bend

    if smooth.softness is None:
        height, pull, bend = line(terms, pairs.weight * rivals)
        return Expansion(loss, pairs, pairs.summed(height.sum(-1, True))[:, 0], pull, bend)
    least, shares = soft_minimum_(terms.add(pairs.own, alpha=OUT_OF_PLAY), smooth.softness)
    shares.mul_(rivals)
    height, pull, bend = line(least, pairs.weight)
    multipliers, spread = pull * shares, pull / smooth.softness
    if loss.margin_based:
        # The true minimum is at most the shares' mean of the terms, not at most the soft one.
        height = height - pull * ((shares * terms).sum(-1, keepdim=True) - least)
        if caution:
            shares.addcdiv_(rivals, ((terms - least) / width).square_().add_(9), value=3 * caution)
            shares.div_(shares.sum(-1, keepdim=True))
    floor = pairs.summed(height)[:, 0]
    return Expansion(loss, pairs, floor, multipliers, spread * shares, bend - spread, shares)


def risks_at(loss: FamilyLoss, scores: Tensor, p: Tensor) -> Tensor:
    pairs = Pairs(p, scores.shape[1])
    return pairs.risks(loss, pairs.terms(loss, scores))


def expand_at(loss: FamilyLoss, scores: Tensor, p: Tensor, width: float = 0.0) -> Expansion:
    pairs = Pairs(p, scores.shape[1])
    return expand(loss, pairs, pairs.terms(loss, scores), width)
