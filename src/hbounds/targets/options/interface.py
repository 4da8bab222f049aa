"""What a target is told, and what it answers, when the distribution bound asks for its options."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from hbounds.losses.minimal_risk.numerical import levelled

# A best option's regret should be 0, and comes out near 10⁻¹⁶ times C*. The bound's steepest lines
# would magnify that, so each regret is rounded down by this share of C*.
_ROUNDING = 1e-14
_HUGE = 1e100  # stands for ∞, which a line of slope 0 would turn into NaN


@dataclass(frozen=True)
class PointSummary:
    """The n evaluation points, as a set, an adversary and a surrogate meet them."""

    p: Tensor  # [n, outcomes]
    total_mass: Tensor  # [n]: the sum of the surrogate's weights on the labels
    label_shares: Tensor  # [n, outputs]: those weights over their sum
    minimum: Tensor  # [n]: the upper end of the surrogate's C*
    near_range: Tensor  # [n]: of the scores, at the ball's point that is nearest the origin
    far_range: Tensor  # [n]: the same at its farthest point
    adversarial: bool


@dataclass(frozen=True)
class Order:
    """A condition on each row's scores: the `label` [n, 1] is on top, or else at the bottom.

    It is compared with the labels marked in `among` [n, c], or with all.
    """

    label: Tensor
    among: Tensor | None = None
    on_top: bool = True

    def __getitem__(self, rows: Tensor) -> "Order":
        among = None if self.among is None else self.among[rows]
        return Order(self.label[rows], among, self.on_top)

    def project(self, values: Tensor) -> Tensor:
        """The nearest values that are in this order, [n, c]."""
        if self.on_top:
            return levelled(values, self.label, self.among)
        return -levelled(-values, self.label, self.among)


@dataclass(frozen=True)
class Surrogate:
    """What is known of the surrogate loss.

    `least_risk(p, box, order)` is the least conditional risk of scores within ±box that are in
    that order, [n]. It is a lower end if the loss is `solvable`, and otherwise an estimate.
    """

    least_risk: Callable[[Tensor, Tensor, Order], Tensor]
    order_preserving: bool  # it treats the labels alike, and a higher score never loses more
    solvable: bool  # it is order-preserving, with a certified C*
    transforms: Sequence[Any]  # the Γ of each theorem that applies; each holds at every point
    rivals: int  # how many labels besides the likeliest may be solved for


@dataclass(frozen=True)
class OptionRegrets:
    """Each option's target regret and least surrogate regret, both [m, options].

    Points that pose the same problem share a row, whose share of all points is in `weights` [m].
    """

    target: np.ndarray
    surrogate: np.ndarray
    weights: np.ndarray


def surrogate_regrets(least_risks: Tensor, minimum: Tensor) -> Tensor:
    """least_risks − C*, rounded down. Where nothing is known of an option, its regret is 0."""
    regrets = least_risks - minimum - _ROUNDING * minimum.abs()
    return regrets.nan_to_num(nan=0.0, posinf=_HUGE, neginf=0.0).clamp(min=0)
