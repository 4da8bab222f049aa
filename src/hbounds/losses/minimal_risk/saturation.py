"""A finite box of scores that can stand in for an infinite one.

A lower end is the minimum of a linear function, which needs a bounded set. Past some margin a loss
hardly falls any more. So any scores can be brought into a box by closing each gap between
neighbours, in sorted order, to that margin. This keeps their order and raises the loss by next to
nothing. A lower end over the box, less that cost, is then a lower end over all scores.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch

from hbounds.losses.auxiliaries import Auxiliary
from hbounds.losses.terms import FamilyLoss

# A hundredth of the precision to which C* is solved, so that it does not show in an interval.
_NEGLIGIBLE_COST = 1e-12


@dataclass(frozen=True)
class Saturation:
    """Closing every gap between sorted scores to `margin` raises the loss by at most `cost`."""

    margin: float
    cost: float


@lru_cache(maxsize=256)
def saturation(loss: FamilyLoss, classes: int) -> Saturation:
    """The least margin on a grid whose cost is negligible, for a solvable loss.

    The worst case is a label that leads all its rivals by just the margin, and could have led them
    by far more. The grid runs from 2⁻²⁰ to 2¹¹⁰, which covers any scale that a loss may have.
    """
    margins = 2 ** torch.arange(-20, 110, 0.25, dtype=torch.float64, device="cpu")
    scores = margins.new_zeros(len(margins), classes)
    scores[:, 0] = margins
    losses = loss(scores, torch.zeros_like(margins, dtype=torch.long))
    costs = losses - losses[-1]
    first = int((costs > _NEGLIGIBLE_COST).sum())  # the costs fall, so this counts those before it
    return Saturation(margin=float(margins[first]), cost=float(costs[first]))


def saturation_of_auxiliary(auxiliary: Auxiliary, classes: int) -> Saturation:
    """The same for any loss of a user's Φ, which may overflow far out, or never stop falling.

    Each of fewer than c terms loses at most Φ(margin) − Φ(∞). If no margin up to 2⁴⁰ makes that
    negligible, the one with the least cost is taken.
    """
    margins = 2 ** torch.arange(0, 40, 0.5, dtype=torch.float64, device="cpu")
    values = auxiliary(margins)
    # Where the formula overflows, all that is known of Φ(∞) is that it is not negative.
    limit = auxiliary(margins.new_tensor([1e30])).nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
    costs = torch.where(values.isfinite(), (values - limit).clamp(min=0), torch.inf)
    first = int(costs.clamp(min=_NEGLIGIBLE_COST).argmin())  # the first of any that tie
    return Saturation(margin=float(margins[first]), cost=classes * float(costs[first]))
