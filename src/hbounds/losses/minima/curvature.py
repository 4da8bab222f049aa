"""First and second derivatives of the convex losses' conditional risks, for Newton's method.

Terms are [n, c, c]: for each point and each label y, a term for each rival j.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hbounds.losses.terms import FamilyLoss, soft_minimum_


def all_terms(loss: FamilyLoss, scores: Tensor) -> Tensor:
    """The terms of every label, [n, c] -> [n, c, c]. Zero-sum scores are taken as they are."""
    if loss.zero_sum:
        return -scores[:, None, :].expand(-1, scores.shape[-1], -1)
    return scores[:, :, None] - scores[:, None, :]


def risk_of_terms(loss: FamilyLoss, terms: Tensor, p: Tensor) -> Tensor:
    is_own = torch.eye(p.shape[-1], dtype=torch.bool, device=p.device)
    return (p * loss.of_terms(terms, is_own).where(p > 0, 0.0)).sum(-1)


@dataclass(frozen=True)
class Expansion:
    """A conditional risk near given terms, and a plane that lies below it everywhere.

    The gradient in the terms is −pull. For label y the Hessian is diag(diagonal) + outer·vvᵀ, with
    v the `shares`. The plane has that gradient, and the height `floor`, [n], at the given terms.
    """

    loss: FamilyLoss
    floor: Tensor
    pull: Tensor
    diagonal: Tensor
    outer: Tensor | None = None
    shares: Tensor | None = None

    def to_scores(self, by_term: Tensor) -> Tensor:
        """Carry a gradient in the terms back to the scores, [n, c, c] -> [n, c]."""
        return -by_term.sum(1) if self.loss.zero_sum else by_term.sum(2) - by_term.sum(1)

    def gradient(self) -> Tensor:
        return self.to_scores(-self.pull)

    def hessian(self) -> Tensor:
        """In the scores, [n, c, c]."""
        if self.loss.zero_sum:
            return self.diagonal.sum(1).diag_embed()
        weights = self.diagonal + self.diagonal.mT
        hessian = weights.sum(-1).diag_embed() - weights
        if self.outer is not None:
            directions = self.directions()
            hessian += directions.mT @ (self.outer * directions)
        return hessian

    def directions(self) -> Tensor:
        """The gradient of each label's soft margin in the scores, [n, c, c]."""
        assert self.shares is not None
        c = self.shares.shape[-1]
        return torch.eye(c, dtype=self.shares.dtype, device=self.shares.device) - self.shares


def expand(loss: FamilyLoss, terms: Tensor, p: Tensor, width: float = 0.0) -> Expansion:
    """Expand `loss.smoothed(width)`; the plane lies below the solvable `loss` itself."""
    smooth = loss.smoothed(width)
    exact: Any = loss.auxiliary
    auxiliary: Any = smooth.auxiliary
    is_own = torch.eye(p.shape[-1], dtype=torch.bool, device=p.device)
    weight = p[:, :, None]

    def line(t: Tensor, idle: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        t = t.masked_fill(idle, 0)
        anchor = exact.anchor(t, pull := auxiliary.exact_pull(t))
        parts = exact(anchor) + pull * (anchor - t), pull, auxiliary.curvature(t)
        height, pull, bend = ((weight * part).masked_fill(idle, 0) for part in parts)
        return height, pull, bend

    if smooth.softness is None:
        height, pull, bend = line(terms, is_own | (weight == 0))
        return Expansion(loss, height.sum((1, 2)), pull, bend)
    least, shares = soft_minimum_(terms.masked_fill(is_own, math.inf), smooth.softness)
    shares.masked_fill_(is_own, 0)
    height, pull, bend = line(least, weight == 0)
    if loss.margin_based:
        # The true minimum is at most the shares' mean of the terms, not at most the soft one.
        height = height - pull * ((shares * terms).sum(-1, keepdim=True) - least)
    spread = pull / smooth.softness
    return Expansion(
        loss, height.sum((1, 2)), pull * shares, spread * shares, bend - spread, shares
    )
