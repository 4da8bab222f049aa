"""A dual certificate of R*."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from hbounds.losses.terms import FamilyLoss


@dataclass(frozen=True)
class DualCertificate:
    """`multipliers` [sites, c, c] on each label's terms, at sites within the balls.

    `to_pairs` weighs values [sites, c] by the mass that each point sends there, and gives [n, c].
    In the mean over the points, no member's pulled terms add up to more than the `support`.
    Or else that holds for a stand-in that loses at most `cost` more, and without an adversary
    decides alike. Nothing is claimed of a member whose risk is above the `cap`.
    """

    loss: FamilyLoss
    multipliers: Tensor
    to_pairs: Callable[[Tensor], Tensor]
    support: float
    cost: float
    cap: float = math.inf
    scores: Tensor | None = None  # of the best member, where the sites are the points themselves
    box: float = math.inf  # of those members' centred scores
